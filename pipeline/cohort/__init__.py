"""Cohorts: recordings joined to their label tables and their people."""
