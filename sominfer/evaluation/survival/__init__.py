"""Scoring a time to an event, and the Cox model that it is set beside."""
