"""The pages of a run of patterns."""
