"""Torch modules and the maths on them. They need only torch and numpy."""
