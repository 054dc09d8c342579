"""A fit from start to finish, and what a model must offer to be fitted."""
