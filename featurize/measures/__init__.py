"""The standard measures of a night, one family to a file. docs/measures.md defines them."""
