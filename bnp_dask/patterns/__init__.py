"""Learning patterns: the linear Poisson-gamma model with an Indian buffet prior, by Gibbs sampling.

Start at `model/rate.py` and `model/noise.py`. The conditionals are in `mcmc/`: z in `child_moves.py`, the auxiliary
counts and f in `augmentation.py`, and w in `global_step.py`. `docs/patterns.md` maps the paper's symbols to names.
"""
