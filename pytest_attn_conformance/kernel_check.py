"""The public kernel check. It imports only the framework that the function is written in."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from .backends.calls import FusedCall, KernelReport


def uses_cudnn_backend(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    """Whether cuDNN's attention or LSTM does the work of `fn(*args, **kwargs)`.

    Where a gradient passes through them, that has to hold for the backward pass too. Without a GPU,
    JAX's answer is for the enclosing `with target(...)`, or for an H100. PyTorch then has none, and
    this raises `Unsupported`. `assert_fused` says why.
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
        layers: How many times a kernel has to be applied. A layer that never tries the kernel
            leaves no call site, so only this count can miss it.
        backward: Whether each forward call needs a backward one. By default, each that a gradient
            passes through.

    Returns:
        The report, which prints as the summary, the call sites and the evidence.
    """
    __tracebackhide__ = True
    check = _check_of(fn, args, kwargs).assert_fused
    return check(fn, *args, backend=backend, layers=layers, backward=backward, **kwargs)


def _check_of(fn: Callable[..., Any], args: Any, kwargs: Any) -> ModuleType:
    home = ".backends.torch.check" if _is_torch(fn, args, kwargs) else ".backends.check"
    return import_module(home, __package__)


def _is_torch(fn: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """By the arrays among the arguments, or else by those that the function holds."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if not (torch and jax):
        return bool(torch)
    from .backends.torch.state import reachable

    for roots in ((args, kwargs), (fn,)):
        for x in reachable(*roots):
            if isinstance(x, torch.Tensor | torch.nn.Module | jax.Array | jax.ShapeDtypeStruct):
                return isinstance(x, torch.Tensor | torch.nn.Module)
    return False
