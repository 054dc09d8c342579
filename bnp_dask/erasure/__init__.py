"""Erasing a subject from the runs that hold them."""
