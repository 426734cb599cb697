"""Cohorts: from tables and folders to one labelled image a person."""
