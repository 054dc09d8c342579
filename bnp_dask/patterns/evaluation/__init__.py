"""Judging a fit: which patterns recur, convergence, and checks."""
