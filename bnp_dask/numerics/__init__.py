"""Arithmetic that both models use. It knows no model."""
