"""The report and the model card, as words, figures and files."""
