"""The search for the patterns, and the course of a fit."""
