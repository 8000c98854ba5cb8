"""Hypnograms, scored events and lights: finding their files, and reading them."""
