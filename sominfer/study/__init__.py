"""A study folder, its DVC stages, and the running of an experiment."""
