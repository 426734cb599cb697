"""The report: a pure function of `Results`, safe to publish."""
