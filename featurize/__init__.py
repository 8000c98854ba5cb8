"""Arrays in, arrays out: the table of signals, their features and their masks."""
