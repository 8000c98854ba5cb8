"""Tables as people save them: reading, writing and the names of their columns."""
