"""From a night's arrays to one vector."""
