"""Refitting the chosen classes together with weights, predictors of membership and events."""
