"""Truncated Gaussian graphical models as scikit-learn estimators."""
