"""Keeps code that ends the process amid a run from giving it the status 0."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NoReturn

INTERRUPTED = 2
"""pytest's status for a run that did not finish."""


@contextmanager
def guarded(describe: Callable[[], str]) -> Iterator[None]:
    """Covers C's `exit` and Python's `os._exit`, in this process and not in its forks."""
    process, leave = os.getpid(), os._exit
    stderr = os.dup(2)  # Capturing redirects the descriptor while a test runs.
    armed = True

    def stop(_: object = None) -> None:
        if armed and os.getpid() == process:
            os.write(stderr, f"\n{describe()}\n".encode(errors="backslashreplace"))
            leave(INTERRUPTED)

    def leave_unless_zero(status: int) -> NoReturn:
        if status % 256 == 0:
            stop()
        leave(status)

    with ExitStack() as stack:
        stack.callback(os.close, stderr)
        stack.callback(setattr, os, "_exit", leave)
        os._exit = leave_unless_zero
        if os.name == "posix":
            # Unlike one of `atexit`, this handler can be taken out before Python shuts down.
            libc, handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(stop)
            libc["__cxa_atexit"](handler, None, handler)
            stack.callback(libc["__cxa_finalize"], handler)
        try:
            yield
        finally:
            armed = False


def during(case: str) -> AbstractContextManager[None]:
    return guarded(lambda: f"attn-conformance: something called exit() during {case}")
