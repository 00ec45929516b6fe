"""Axes, constraints, groups and covering arrays. Knows nothing of jax or of any operator."""
