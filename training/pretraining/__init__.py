"""An encoder from nights that have no labels."""
