"""Local step on resident shards, summaries that add, global step at the centre. Knows no model."""
