"""The study file, its Prefect flow and its schedule."""
