"""What both models' pages are made of."""
