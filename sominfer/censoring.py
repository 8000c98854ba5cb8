"""How a schema tells a network that a time is censored. Neither may import the other."""

CENSORED = 64.0
"""Added to the standardised time, which is never half as large by itself."""
