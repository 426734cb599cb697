"""Jobs: a suite as units of work, and their outputs as tidy tables."""
