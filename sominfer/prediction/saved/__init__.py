"""A model's folder: writing it, and reading one that may be old or a stranger's."""
