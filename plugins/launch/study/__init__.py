"""The driver of a study: many runs, which share a start of Ray and verl wherever their workers would be the same."""
