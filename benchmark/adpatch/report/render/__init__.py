"""A report as HTML, Markdown, LaTeX and terminal text."""
