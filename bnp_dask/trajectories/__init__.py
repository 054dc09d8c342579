"""Trajectories: a Dirichlet-process mixture of regressions over visits, by variational inference."""
