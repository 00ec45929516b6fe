"""Runs JAX code on the CPU as if a chip were attached."""
