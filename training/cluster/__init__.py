"""Where a run executes: the settings of its machine, who starts it, and what stops it."""
