"""The Bidirectional Inference Network: its conditionals, its losses and its inference."""
