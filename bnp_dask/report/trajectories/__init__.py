"""The pages of a run of trajectories."""
