"""Variational inference and the search for the number of classes. It knows no family."""
