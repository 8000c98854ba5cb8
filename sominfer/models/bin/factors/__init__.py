"""The conditionals: (context, parents) to a mean and a variance."""
