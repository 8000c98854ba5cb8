"""What in the night the answers rest on: over held-out people, or for one night."""
