"""Holds the command `python -m pytest_attn_conformance.backends.assumptions`."""
