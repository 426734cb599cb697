"""Plumbing that every stage uses: the console, hashes, paths, tables and the store."""
