"""What each step trains on: its rows, their nights, and random changes to them."""
