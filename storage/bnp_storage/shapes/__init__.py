"""The shapes of input: counts, visits and event logs, each as the rows that a cohort stores."""
