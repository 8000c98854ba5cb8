"""A look at a table's values before anything is learnt from them."""
