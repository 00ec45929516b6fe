"""With no GPU, Triton kernels run in Triton's interpreter, except where that is wrong.

TRITON_INTERPRET would have to be set before the kernels are defined, and for the whole process. So
launches are redirected instead, only while a case runs.
"""

import gc
import importlib
import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any
from unittest.mock import patch

import numpy as np

from ...errors import NotModelled, SetupError
from . import addresses, conditions, widths
from .autotuning import own_caches

NOTE = "Triton's interpreter ran its kernels, with the first of any autotuned configurations"
TF32_NOTE = (
    "on a GPU its float32 tl.dot would round to TF32 and fail; "
    'pass input_precision="ieee", or declare loose=["tf32"]'
)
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


@dataclass
class Launches:
    count: int = 0
    faults: dict[Any, str] = field(default_factory=dict)
    """One for each line and tensor that has an access out of bounds."""
    takes_tf32: bool = False
    """Whether a GPU would round the float32 operands of a dot."""


@contextmanager
def interpreting(on_the_cpu: bool, allowed: bool, for_results: bool) -> Iterator[Launches]:
    """If no result is wanted, a CPU launches nothing, and a GPU tunes nothing.

    A GPU still launches, since an index that was never written could take the device down.
    """
    launches = Launches()
    if "triton" not in sys.modules:
        yield launches
        return
    way = _redirected(launches, allowed, for_results) if on_the_cpu else _counted(launches)
    with own_caches(timed=for_results and not on_the_cpu), way:
        yield launches


def _counted(launches: Launches) -> AbstractContextManager[Any]:
    kind = sys.modules["triton"].JITFunction
    really_run = kind.run

    def run(*args: Any, **kwargs: Any) -> Any:
        launches.count += 1
        return really_run(*args, **kwargs)

    return patch.object(kind, "run", run)


@contextmanager
def _redirected(launches: Launches, allowed: bool, launch: bool) -> Iterator[None]:
    jit, interpreter = (
        importlib.import_module(f"triton.runtime.{x}") for x in ("jit", "interpreter")
    )
    interpreted, builder = interpreter.InterpretedFunction, interpreter.InterpreterBuilder
    really_run, set_grid, create_dot = interpreted.run, builder.set_grid_dim, builder.create_dot
    convert, checked = interpreter._implicit_cvt, addresses.Addresses(launches.faults)

    def run(kernel: Any, *args: Any, **kwargs: Any) -> None:
        launches.count += 1
        if not launch:
            return
        if not allowed:
            raise SetupError("device evidence is required, but no GPU can run its Triton kernel")
        if any("bfloat16" in str(getattr(x, "dtype", "")) for x in (*args, *kwargs.values())):
            raise NotModelled(_BFLOAT16)
        signature = inspect.signature(kernel.fn)
        given = signature.bind(*args, **{n: kwargs[n] for n in signature.parameters if n in kwargs})
        given.apply_defaults()
        arguments = widths.as_annotated(kernel.fn, given.arguments)
        checked.launch(kernel.fn.__name__, arguments)
        try:
            really_run(interpreted(kernel.fn), **kwargs | arguments)
        except interpreter.InterpreterError as error:
            cause: Any = error
            while isinstance(cause, interpreter.InterpreterError):
                cause = cause.__cause__
            if isinstance(cause, NotImplementedError) or _uses_libdevice(kernel.fn):
                raise NotModelled(_LACKING.format(cause)) from None
            raise cause or error from None

    def converted(argument: Any) -> Any:
        if isinstance(argument, widths.Wide):
            return widths.scalar(argument, "int64")
        value = convert(argument)
        if hasattr(argument, "data_ptr"):
            value.handle.data += np.uint64(checked.tag(argument))
        return value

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

    def checked_dot(self: Any, a: Any, b: Any, sums: Any, precision: Any, *others: Any) -> Any:
        if a.dtype.is_bf16() or b.dtype.is_bf16():
            raise NotModelled(_BFLOAT16)
        launches.takes_tf32 |= a.dtype.is_fp32() and precision.name == "TF32"
        return create_dot(self, a, b, sums, precision, *others)

    # It would test each integer operation for overflow, and outside debug mode drop the answer.
    instance = interpreter.interpreter_builder
    accesses = addresses.checking(builder, checked)
    # The interpreter computes in NumPy, which would warn of each infinite logit.
    with ExitStack() as stack, np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN", RuntimeWarning)
        for owner, name, replacement in (
            (jit.JITFunction, "run", run),
            (jit.JITFunction, "__call__", lambda self, *a, **k: interpreted(self.fn)(*a, **k)),
            (jit.JITFunction, "__get__", bound),
            (interpreted, "run", run),
            (interpreter, "_implicit_cvt", converted),
            # The tensors are on the host already, and some are too large to be copied.
            (interpreter.GridExecutor, "_init_args_hst", lambda self, *given: given),
            (interpreter.GridExecutor, "_restore_args_dev", lambda *given: None),
            (instance, "options", replace(instance.options, sanitize_overflow=False)),
            (builder, "set_grid_dim", checked_grid),
            (builder, "create_dot", checked_dot),
            *((builder, name, method) for name, method in accesses.items()),
            *widths.loop_patches(interpreter),
            *conditions.patches(interpreter),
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
