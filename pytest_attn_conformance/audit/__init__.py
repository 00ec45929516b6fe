"""The test-count audit. Works without importing jax."""
