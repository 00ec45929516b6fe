"""A say in what JAX compiles unasked, such as each operation of an eager call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .private import private

_NAME = "backend_compile_and_load"

Obtain = Callable[[str, Callable[[], Any], Callable[[Any], bytes], Callable[[bytes], Any]], Any]
"""Gives an executable, from the program's text and functions to compile, dump and load it."""


@contextmanager
def obtaining(obtain: Obtain) -> Iterator[None]:
    """For this thread's CPU programs. Where JAX has changed this name, it compiles as usual."""
    compiler, thread = private("jax._src.compiler"), threading.current_thread()
    original = getattr(compiler, _NAME, None)
    if original is None:
        yield
        return

    def hook(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 5 or kwargs or threading.current_thread() is not thread:
            return original(*args, **kwargs)
        client, module, devices, options, callbacks = args
        if client.platform != "cpu" or len(devices) > 1 or callbacks:
            return original(*args)
        return obtain(
            module.operation.get_asm(enable_debug_info=False) + options.SerializeAsString().hex(),
            lambda: original(*args),
            client.serialize_executable,
            lambda stored: client.deserialize_executable(stored, devices, options),
        )

    setattr(compiler, _NAME, hook)
    try:
        yield
    finally:
        setattr(compiler, _NAME, original)
