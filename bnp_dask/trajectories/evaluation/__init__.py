"""Judging a finished fit: its uncertainty, the evidence for it, and checks."""
