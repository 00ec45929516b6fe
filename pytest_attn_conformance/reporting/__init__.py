"""Terminal, JSON, Markdown and HTML, all from one result record."""
