"""Comparing other variables between a fit's groups. It knows neither model."""
