"""Runs a forward-only function of NumPy arrays."""
