"""Formulas: their terms, the functions in them, and design matrices. It knows no model."""
