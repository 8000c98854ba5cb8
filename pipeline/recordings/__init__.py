"""Recordings: finding them, reading them, and choosing their channels."""
