"""Tables in; cohorts, checkpoints and runs out. This package knows no model."""
