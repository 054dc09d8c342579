"""How a family's likelihood is summed over a subject's visits: in closed form, or row by row."""
