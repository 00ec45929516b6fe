"""Renderings of a result: terminal, JSON, Markdown and HTML. They run and decide nothing."""
