"""The settings that cases run under, whatever the host or the implementation sets."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import jax.experimental
from threadpoolctl import ThreadpoolController

# Before jax 0.8 it is in jax.experimental.
_enable_x64: Any = getattr(jax, "enable_x64", vars(jax.experimental).get("enable_x64"))

_blas_lock = threading.Lock()
_blas_users: list[Any] = []


@contextmanager
def isolated() -> Iterator[None]:
    """JAX's default semantics, which the contract assumes; afterwards, the host's settings."""
    with (
        _enable_x64(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.transfer_guard("allow"),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy's matmuls here are small and XLA's compiler has the cores, so more only spin."""
    # The limit is the process's, so the last thread to leave lifts it.
    with _blas_lock:
        _blas_users.append(
            _blas_users[0] if _blas_users else _thread_pools().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_users.pop()
            if not _blas_users:
                limit.restore_original_limits()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing makes many short-lived objects, and each collection would walk pytest's heap too."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
