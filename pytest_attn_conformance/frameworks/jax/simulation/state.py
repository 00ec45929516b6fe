"""Which chip this thread simulates, kept where JAX's caches can see it."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax

from ....targets import TARGETS, Target
from ..private import private

_local = threading.local()
_unused_keys = itertools.count(len(TARGETS) + 1)


def simulated() -> Target | None:
    return getattr(_local, "chip", None)


@functools.cache
def _cache_key() -> Callable[[int], AbstractContextManager[Any]]:
    if hasattr(jax, "make_user_context"):
        return jax.make_user_context(0)
    # Old versions have a fixed set of keys. This one only picks a tuning profile for TPUs.
    return private("jax._src.config", "jax_xla_profile_version")


@contextmanager
def simulating(chip: Target | None) -> Iterator[None]:
    """Set the chip. What is traced or compiled for one chip is never served to another."""
    before = simulated()
    if chip == before:
        yield
        return
    _local.chip = chip
    try:
        with _cache_key()(list(TARGETS).index(chip.name) + 1 if chip else 0):
            yield
    finally:
        _local.chip = before


def tracing_afresh() -> AbstractContextManager[Any]:
    """Inside, every jitted function runs its Python body again."""
    return _cache_key()(next(_unused_keys))
