"""Asking about a folder of recordings, with no study and no store."""
