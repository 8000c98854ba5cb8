"""Methods to compare a model with."""
