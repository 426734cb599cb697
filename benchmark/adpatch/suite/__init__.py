"""Suites: their settings, and how a YAML file becomes one."""
