"""The public kernel check. It imports only the framework that the function is written in."""

import sys
from collections.abc import Callable
from importlib import import_module
from itertools import chain
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..frameworks.calls import FusedCall, KernelReport
from ..frameworks.holdings import Globals, is_a, package, reachable

_FRAMEWORKS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "flax": "jax", "equinox": "jax"}


def uses_cudnn_backend(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    """Whether cuDNN's attention or LSTM does the work of `fn(*args, **kwargs)`.

    No layer may fall back. Where a gradient passes through them, that holds for the backward pass
    too. Without a GPU, JAX's answer is for the enclosing `with target(...)`, or for an H100.
    PyTorch then has none, and this raises `Unsupported`. `assert_fused` says why.
    """
    return _check_of(fn, args, kwargs).uses_cudnn_backend(fn, *args, **kwargs)


def fused_calls(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[FusedCall]:
    """Every call of a fused kernel in `fn(*args, **kwargs)`, used or not."""
    return _check_of(fn, args, kwargs).fused_calls(fn, *args, **kwargs)


def assert_fused(
    fn: Callable[..., Any],
    /,
    *args: Any,
    backend: str = "cudnn",
    layers: int | None = None,
    backward: bool | None = None,
    **kwargs: Any,
) -> KernelReport:
    """Assert that the backend's kernels do the work of `fn(*args, **kwargs)`, and explain.

    Args:
        fn: A JAX function, or a PyTorch function or module. Bind keywords of its own that clash
            with these by `functools.partial`.
        backend: For JAX "cudnn", "splash", "pallas", or the start of a custom call's name. For
            PyTorch "flash", "efficient", "cudnn" or "onednn".
        layers: How many times a kernel has to be applied. A layer that tries the kernel and
            falls back fails anyway. Only this count notices one that never tries.
        backward: Whether each forward call needs a backward one. By default, each that a gradient
            passes through.

    Returns:
        The report, which prints as the summary, the call sites and the evidence.
    """
    __tracebackhide__ = True
    check = _check_of(fn, args, kwargs).assert_fused
    return check(fn, *args, backend=backend, layers=layers, backward=backward, **kwargs)


def _check_of(fn: Callable[..., Any], args: Any, kwargs: Any) -> ModuleType:
    framework = "torch" if _is_torch(fn, args, kwargs) else "jax"
    return import_module(f"..frameworks.{framework}.inspection.check", __package__)


def _is_torch(fn: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """By the nearest array that it is given or holds, or else by the nearest name that it uses."""
    kinds = {"torch": ("Tensor",), "jax": ("Array", "ShapeDtypeStruct")}
    loaded = {name: module for name in kinds if (module := sys.modules.get(name))}
    arrays = tuple(getattr(loaded[name], kind) for name in loaded for kind in kinds[name])
    for root in ((args, kwargs), fn):
        for x in reachable(root, arrays):
            if is_a(x, arrays):
                return _framework(x) == "torch"
    held = list(reachable((fn, args, kwargs)))
    imported = (n for x in held if is_a(x, Globals) for n in x.names if n in kinds)
    named = chain(filter(None, map(_framework, held)), imported)
    return next(named, "torch" if list(loaded) == ["torch"] else "jax") == "torch"


def _framework(value: Any) -> str | None:
    if is_a(value, ModuleType):
        homes = [value.__name__]
    elif is_a(value, FunctionType | BuiltinFunctionType):
        homes = [value.__module__]
    else:
        homes = [kind.__module__ for kind in (value if is_a(value, type) else type(value)).__mro__]
    return next(filter(None, (_FRAMEWORKS.get(package(home)) for home in homes)), None)
