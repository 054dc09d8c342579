"""The search for the patterns, which gives the exact sampler its start."""
