"""The kinds of global parameter. Each has a prior, a variational factor, and the moments that a pass needs."""
