"""Learning patterns: an Indian-buffet Poisson-gamma factorisation of counts, by Gibbs sampling."""
