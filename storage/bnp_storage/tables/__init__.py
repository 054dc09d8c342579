"""Files and frames as batches of cells, and cells as labels, numbers and dates."""
