"""Bringing a store up to date with its recordings."""
