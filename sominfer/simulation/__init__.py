"""The simulated cohort, and the best possible answers about it."""
