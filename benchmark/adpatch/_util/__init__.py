"""Plumbing that every stage uses: the console, hashes, tables and the store."""
