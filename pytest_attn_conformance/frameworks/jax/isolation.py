"""The settings that cases run under, whatever the host or the implementation sets."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import jax
import jax.experimental

from . import debugging
from .private import private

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
        _solves_without_lapack(),
    ):
        yield


def _solves_without_lapack() -> AbstractContextManager[object]:
    """Before jax 0.11, two triangular solves at once can deadlock LAPACK's threads on a small CPU,
    and a case makes two calls at once. XLA's own solve, which a TPU gets, has no such fault."""
    if jax.__version_info__ >= (0, 11):
        return nullcontext()
    private(linalg := "jax._src.lax.linalg", name := "_cpu_lapack_types")
    return patch(f"{linalg}.{name}", set())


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
