"""A study: its plan, its keys, its record, and the workers that train it."""
