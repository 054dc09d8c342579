"""The model: its parameters, their priors, and a cell's rate and noise."""
