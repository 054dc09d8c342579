"""What can be asked of a run of patterns."""
