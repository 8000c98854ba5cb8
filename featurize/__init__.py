"""Arrays in, arrays out: spectrograms, breathing and quality masks."""
