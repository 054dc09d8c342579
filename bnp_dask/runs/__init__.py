"""The run folder: what it stores, how it is written, and how it is read."""
