"""JAX's debugging switches, which would stop our own work."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def switched_off() -> Iterator[None]:
    """We need compiled programs, move arrays to the host, and meet values that are not finite."""
    with (
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield
