"""What a run stores: its schema, its model and its tables."""
