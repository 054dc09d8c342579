"""From a cohort's rows to each outcome's matrices."""
