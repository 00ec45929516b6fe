"""What saves a case time or memory in the process around it, and changes no result."""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

TRIM_ABOVE = 10**9
"""The peak of memory, in bytes, below which taking pages back again is not worth its time."""

_blas_lock = threading.Lock()
_blas_users: list[Any] = []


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


def with_stack_room(function: Callable[[], T]) -> T:
    """CPython maps memory for its frames 16 KB at a time, and unmaps it on each return. Tracing
    crosses such an edge some 500 times a case. After this large frame, 512 KB are mapped ahead."""
    return function()


with_stack_room.__code__ = with_stack_room.__code__.replace(co_stacksize=2**16)


def return_free_memory() -> None:
    """glibc keeps what a thread frees for that thread, so each one would hold on to its peak."""
    if sys.platform == "linux":
        import resource

        large = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 > TRIM_ABOVE
        if large and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(ctypes.c_size_t(0))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
