"""Choosing each target's family by the evidence, and learning its link, on a sample."""
