"""A store's quality table, page and pictures."""
