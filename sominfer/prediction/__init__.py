"""A trained model: saving it, loading it and asking it."""
