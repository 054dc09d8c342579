"""How subjects are allocated to classes before their visits are seen."""
