"""A study's results as tidy tables, their metrics, and the tests between arms."""
