"""With no GPU, Triton kernels run in Triton's interpreter, except where that is wrong.

TRITON_INTERPRET would have to be set before the kernels are defined, and for the whole process. So
launches are redirected instead, only while a case runs.
"""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import Any
from unittest.mock import patch

import numpy as np

from ...errors import NotModelled, SetupError
from .autotuning import own_caches

NOTE = "Triton's interpreter ran its kernels, with the first of any autotuned configurations"
MOST_PROGRAMS = 1024
"""In one launch. Each takes some milliseconds."""
_BFLOAT16 = "Triton's interpreter computes wrongly in bfloat16"
_LACKING = "Triton's interpreter lacks libdevice and inline assembly, and raised {!r}"


def has_kernels() -> bool:
    """Whether the process holds a kernel that is neither Triton's own nor PyTorch's."""
    if "triton" not in sys.modules:
        return False
    kind = importlib.import_module("triton.runtime.jit").KernelInterface
    homes = (
        str(getattr(x, "fn", kind).__module__)
        for x in gc.get_objects()
        if issubclass(type(x), kind)
    )
    return any(home.split(".")[0] not in ("triton", "torch") for home in homes)


class Launched(BaseException):
    """It ends a call before the function can keep what a kernel has not written."""


@contextmanager
def stopping_at_a_launch() -> Iterator[None]:
    """For use inside `interpreting`."""

    def stop(*args: Any, **kwargs: Any) -> None:
        raise Launched

    runtime = importlib.import_module("triton.runtime.interpreter")
    with (
        patch.object(sys.modules["triton"].JITFunction, "run", stop),
        patch.object(runtime.InterpretedFunction, "run", stop),
    ):
        yield


@contextmanager
def interpreting(on_the_cpu: bool, allowed: bool, launch: bool) -> Iterator[list[Any]]:
    """Gives the kernels that were launched. Without `launch`, they are only listed."""
    launches: list[Any] = []
    if "triton" not in sys.modules:
        yield launches
        return
    with own_caches(on_the_cpu), ExitStack() as stack:
        if on_the_cpu:
            stack.enter_context(_redirected(launches, allowed, launch))
        yield launches


@contextmanager
def _redirected(launches: list[Any], allowed: bool, launch: bool) -> Iterator[None]:
    jit, autotuner, interpreter = (
        importlib.import_module(f"triton.runtime.{name}")
        for name in ("jit", "autotuner", "interpreter")
    )
    interpreted, builder = interpreter.InterpretedFunction, interpreter.InterpreterBuilder
    really_run, set_grid, create_dot = interpreted.run, builder.set_grid_dim, builder.create_dot

    def run(kernel: Any, *args: Any, **kwargs: Any) -> None:
        launches.append(kernel)
        if not launch:
            return
        if not allowed:
            raise SetupError("device evidence is required, but no GPU can run its Triton kernel")
        if any("bfloat16" in str(getattr(x, "dtype", "")) for x in (*args, *kwargs.values())):
            raise NotModelled(_BFLOAT16)
        try:
            really_run(interpreted(kernel.fn), *args, **kwargs)
        except interpreter.InterpreterError as error:
            cause: Any = error
            while isinstance(cause, interpreter.InterpreterError):
                cause = cause.__cause__
            if isinstance(cause, NotImplementedError) or _uses_libdevice(kernel.fn):
                raise NotModelled(_LACKING.format(cause)) from None
            raise cause or error from None

    def bound(function: Any, instance: Any, _: Any = None) -> Any:
        """As in `x.max()`."""
        is_tensor = isinstance(instance, sys.modules["triton.language"].tensor)
        return partial(function, instance) if is_tensor else function

    def checked_grid(self: Any, *grid: int) -> None:
        if prod(grid) > MOST_PROGRAMS:
            raise NotModelled(
                f"Triton's interpreter gets grids of at most {MOST_PROGRAMS} programs"
            )
        set_grid(self, *grid)

    def checked_dot(self: Any, a: Any, b: Any, *others: Any) -> Any:
        if a.dtype.is_bf16() or b.dtype.is_bf16():
            raise NotModelled(_BFLOAT16)
        return create_dot(self, a, b, *others)

    # The interpreter computes in NumPy, which would warn of each infinite logit.
    with ExitStack() as stack, np.errstate(all="ignore"):
        for owner, name, replacement in (
            (jit.JITFunction, "run", run),
            (jit.JITFunction, "__call__", lambda self, *a, **k: interpreted(self.fn)(*a, **k)),
            (jit.JITFunction, "__get__", bound),
            (interpreted, "run", run),
            (builder, "set_grid_dim", checked_grid),
            (builder, "create_dot", checked_dot),
            (autotuner.Autotuner, "_bench", lambda *args, **kwargs: [0.0] * 3),
        ):
            stack.enter_context(patch.object(owner, name, replacement, create=True))
        yield


def _uses_libdevice(kernel: Any) -> bool:
    """There its functions return None, which raises some lines later."""
    homes = (
        getattr(x, "__module__", getattr(x, "__name__", "")) for x in kernel.__globals__.values()
    )
    return (
        any("libdevice" in str(home) for home in homes) or "libdevice" in kernel.__code__.co_names
    )
