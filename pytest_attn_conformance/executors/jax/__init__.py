"""The executor of JAX functions."""
