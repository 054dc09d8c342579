"""From a fit's draws to any child's patterns and forecasts."""
