"""JAX: its executor, its simulated chips and its kernel check. Only here are its private names."""
