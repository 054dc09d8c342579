"""The normal distribution's constants."""

Z95 = 1.959963984540054
"""Standard deviations to either end of a 95% interval."""
