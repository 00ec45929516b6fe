"""The ways in that need no pytest: `check`, the assertions, the kernel check and absltest."""
