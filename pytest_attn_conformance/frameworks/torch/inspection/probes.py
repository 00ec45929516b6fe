"""A probe behind each of PyTorch's fused kernels: it lists their calls, and spoils chosen ones.

The probes sit in the dispatcher, just above the device's kernel. A dispatch mode would see no
kernel under `inference_mode`, and would make `torch.compile` run eagerly.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch._subclasses import FakeTensor

from ....errors import own_work
from ....frames import PACKAGE, is_ours, library_of
from ....targets import kernel_label
from ...calls import FusedCall

_ATTENTION = {
    "flash": ("_scaled_dot_product_flash_attention", "_flash_attention"),
    "efficient": ("_scaled_dot_product_efficient_attention", "_efficient_attention"),
    "cudnn": ("_scaled_dot_product_cudnn_attention", "_cudnn_attention"),
}
_IN_PLACE = "_flash_attention_forward_no_dropout_inplace"
"""It writes its result into its first argument."""
# Each op, without "_forward" or "_backward", with its backend and what it computes.
KERNELS = {
    **{op: (backend, "attention") for backend, ops in _ATTENTION.items() for op in ops},
    "_scaled_dot_product_flash_attention_for_cpu": ("flash", "attention"),
    "mkldnn_rnn_layer": ("onednn", "LSTM"),
    _IN_PLACE: ("flash", "attention"),
    "_cudnn_rnn": ("cudnn", "LSTM"),
    "miopen_rnn": ("MIOpen", "LSTM"),
}
_RESULTS = {"attention": 1, "LSTM": 3}
"""Of a forward op. Its others are statistics, seeds and scratch space for the backward one."""
_CALLERS = tuple(
    os.path.join(PACKAGE, "frameworks", *parts)
    for parts in (["eager"], ["torch", "calls.py"], ["torch", "inspection", "step.py"])
)
_APPLY = torch.autograd.Function.apply.__code__
_CALL = torch.nn.Module._call_impl.__code__


@dataclass(frozen=True)
class Execution:
    call: FusedCall
    operator: str
    trainable: bool
    """Whether a gradient could pass through it."""
    module: str
    """The name of the `nn.Module` that made the call, within the outermost one."""


Spoil = Callable[[int, FusedCall], float]
"""From an execution's number and its call, how strongly to spoil its results."""


@contextmanager
def probing(
    spoil: Spoil = lambda number, call: 0, erase: int | None = None
) -> Iterator[list[Execution]]:
    """`erase` is the number of an execution that loses its larger results."""
    executions: list[Execution] = []
    inside: list[Any] = []
    erased: list[tuple[torch.Tensor, torch.Tensor]] = []

    def intact(x: Any) -> Any:
        same = (whole for y, whole in erased if torch.is_tensor(x) and x.is_set_to(y))
        return next(same, x)

    def probe(kernel: str, backward: bool, op: Any, *args: Any, **kwargs: Any) -> Any:
        # One op may call another.
        if inside or not has_values(args):
            return op(*args, **kwargs)
        inside.append(op)
        try:
            # A forward result has to matter by itself, and not only to its own backward kernel.
            results = op(*(map(intact, args) if backward else args), **kwargs)
        finally:
            inside.pop()
        with own_work():
            number, (backend, operator) = len(executions), KERNELS[kernel]
            executions.append(execution(backend, operator, backward, args))
            call = executions[-1].call
            outputs = args if kernel == _IN_PLACE else results
            own = list(_floats(outputs[: None if backward else _RESULTS[operator]]))
            if number == erase:
                if not (backward or call.recomputed):
                    erased.extend((x, x.clone()) for x in own)
                _erase(own, backward)
            elif strength := spoil(number, call):
                spoil_results(own, backward, strength)
        return results

    with ExitStack() as stack:
        for kernel in KERNELS:
            for name in (kernel, f"{kernel}_forward", f"{kernel}_backward"):
                routine = partial(probe, kernel, name.endswith("_backward"))
                stack.enter_context(intercepting(name, routine))
        yield executions


@contextmanager
def intercepting(name: str, routine: Callable[..., Any]) -> Iterator[None]:
    """Calls of this op, if PyTorch has it, go to `routine(op, *args, **kwargs)`."""
    below = torch._C._dispatch_keyset_full_after(torch.DispatchKey.BackendSelect)
    op: Any = getattr(torch.ops.aten, name, None)

    def kernel(overload: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        return routine(partial(overload.redispatch, keys & below), *args, **kwargs)

    library = torch.library.Library("aten", "IMPL")
    try:
        for overload in filter(None, (getattr(op, x, None) for x in ("default", "quantized"))):
            probe = uncompiled(partial(kernel, overload))
            library.impl(overload, probe, "BackendSelect", with_keyset=True)
        yield
    finally:
        library._destroy()


def uncompiled(ours: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, `torch.compile` would compile our code too."""
    return torch.compiler.disable(ours) if "torch._dynamo" in sys.modules else ours


def has_values(args: Any) -> bool:
    """The compiler calls ops on tensors that hold none."""
    return not any(x.is_meta or isinstance(x, FakeTensor) for x in _floats(args))


def execution(backend: str, operator: str, backward: bool, args: Any) -> Execution:
    in_backward = torch._C._current_autograd_node() is not None
    frames = list(_frames())
    call = FusedCall(
        backend,
        f"{kernel_label(backend)} {operator}",
        "backward" if backward else "forward",
        _source(frames),
        recomputed=in_backward and not backward,
    )
    # The forward method of an autograd.Function runs with both kinds of differentiation off.
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        given = [f.f_locals["args"] for f in frames if f.f_code is _APPLY]
        trainable = not given or any(x.requires_grad for x in _floats(given))
    else:
        trainable = torch.is_grad_enabled() and any(x.requires_grad for x in _floats(args))
    return Execution(call, operator, trainable, _module(frames))


def _frames() -> Iterator[FrameType]:
    """From here up to where the plugin called the user's function."""
    frame = sys._getframe().f_back
    while frame and not frame.f_code.co_filename.startswith(_CALLERS):
        yield frame
        frame = frame.f_back


def _source(frames: list[FrameType]) -> str:
    for frame in frames:
        if not (library_of(frame) in ("torch", "triton") or is_ours(frame.f_code.co_filename)):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    return "a line inside PyTorch"


def _module(frames: list[FrameType]) -> str:
    called = [frame.f_locals["self"] for frame in frames if frame.f_code is _CALL]
    names = {id(module): name for name, module in called[-1].named_modules()} if called else {}
    name = next((names[id(module)] for module in called if id(module) in names), "")
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def _floats(values: Any) -> Iterator[torch.Tensor]:
    for x in values:
        if isinstance(x, list | tuple):
            yield from _floats(x)
        elif isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel():
            yield x


@torch.no_grad()
def spoil_results(results: list[torch.Tensor], backward: bool, strength: float) -> None:
    """Raise every element by about `strength` times the size of its tensor.

    Unevenly, since a normalisation would remove a constant. In place, since compiled code relies
    on the strides. Gradients that are all zero stay so: that call was given no cotangent.
    What is not finite becomes so, which shows a kernel whose results are all NaN.
    """
    sizes = [float(x.nan_to_num_(0, 0, 0).abs().max()) for x in results]
    for x, size in zip(results, sizes, strict=True):
        ripple = (1 + torch.arange(x.shape[-1], device=x.device) % 3) / 3
        size = size or (max(sizes) if backward else 1.0)
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        raised = wide + strength * (wide.abs() / 2 + ripple * size)
        x.copy_(raised.clamp(max=torch.finfo(x.dtype).max))


@torch.no_grad()
def _erase(results: list[torch.Tensor], backward: bool) -> None:
    """Set the larger elements of each row to 0, or raise them if all are 0.

    Then `fused + (plain - fused)` keeps every bit, since numbers within a factor of 2 subtract
    exactly. After any other change its rounding errors would pass for the kernel's work.
    """
    if not any(x.any() for x in results):
        return spoil_results(results, backward, 1)
    for x in results:
        size = x.nan_to_num_(0, 0, 0).abs()
        x.masked_fill_(size >= size.amax(-1, keepdim=True) / 4, 0)
