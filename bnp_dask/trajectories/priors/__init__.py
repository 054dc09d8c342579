"""Priors in the user's units, from a file or from an earlier run, turned into the inner ones."""
