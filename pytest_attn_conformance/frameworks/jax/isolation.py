"""The settings that cases run under, whatever the host or the implementation sets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.experimental

from . import debugging

# Before jax 0.8 it is in jax.experimental.
_enable_x64: Any = getattr(jax, "enable_x64", vars(jax.experimental).get("enable_x64"))


@contextmanager
def isolated() -> Iterator[None]:
    """JAX's default semantics, which the contract assumes; afterwards, the host's settings."""
    with (
        _enable_x64(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        debugging.switched_off(),
    ):
        yield


@contextmanager
def restoring_config() -> Iterator[None]:
    """Undo every `jax.config.update` made inside. Use it outside `isolated`, which hides some."""
    before = dict(jax.config.values)
    try:
        yield
    finally:
        after = jax.config.values
        for name, value in before.items():
            if after[name] is not value and after[name] != value:
                jax.config.update(name, value)
