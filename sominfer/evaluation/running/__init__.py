"""Where the report's jobs run, and what is kept of them across a stop."""
