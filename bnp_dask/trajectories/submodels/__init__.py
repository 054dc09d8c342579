"""What is modelled of each subject beside their visits: their odds of each class, and how follow-up ends."""
