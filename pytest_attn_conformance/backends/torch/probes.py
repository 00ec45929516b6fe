"""A probe behind each of PyTorch's fused kernels: it lists their calls, and spoils chosen ones.

The probes sit in the dispatcher, just above the device's kernel. A dispatch mode would see no
kernel under `inference_mode`, and would make `torch.compile` run eagerly.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._subclasses import FakeTensor

from ...errors import own_work
from ...frames import PACKAGE, is_ours, library_of
from ...targets import kernel_label
from ..calls import FusedCall

_ATTENTION = {
    "flash": ("_scaled_dot_product_flash_attention", "_flash_attention"),
    "efficient": ("_scaled_dot_product_efficient_attention", "_efficient_attention"),
    "cudnn": ("_scaled_dot_product_cudnn_attention", "_cudnn_attention"),
}
# Each op, without "_forward" or "_backward", with its backend and what it computes.
KERNELS = {
    **{op: (backend, "attention") for backend, ops in _ATTENTION.items() for op in ops},
    "_scaled_dot_product_flash_attention_for_cpu": ("flash", "attention"),
    "mkldnn_rnn_layer": ("onednn", "LSTM"),
    "_cudnn_rnn": ("cudnn", "LSTM"),
}
_RESULTS = {"attention": 1, "LSTM": 3}
"""Of a forward op. Its others are statistics, seeds and scratch space for the backward one."""


@dataclass(frozen=True)
class Execution:
    call: FusedCall
    trainable: bool
    """Whether a gradient could pass through it."""


Spoil = Callable[[int, FusedCall], float]
"""From an execution's number and its call, how strongly to spoil its results."""


@contextmanager
def probing(spoil: Spoil = lambda number, call: 0) -> Iterator[list[Execution]]:
    executions: list[Execution] = []
    inside: list[Any] = []
    below = torch._C._dispatch_keyset_full_after(torch.DispatchKey.BackendSelect)

    def probe(op: Any, kernel: str, backward: bool, keys: Any, *args: Any, **kwargs: Any) -> Any:
        inside.append(op)
        try:
            results = op.redispatch(keys & below, *args, **kwargs)
        finally:
            inside.pop()
        # One op may call another, and the compiler calls them on tensors that hold no values.
        if not (inside or any(x.is_meta or isinstance(x, FakeTensor) for x in _floats(args))):
            with own_work():
                executions.append(_execution(kernel, backward, args))
                if strength := spoil(len(executions) - 1, executions[-1].call):
                    count = None if backward else _RESULTS[KERNELS[kernel][1]]
                    _spoil(list(_floats(results[:count])), backward, strength)
        return results

    if "torch._dynamo" in sys.modules:  # After a graph break, it would compile the probe too.
        probe = torch.compiler.disable(probe)
    library = torch.library.Library("aten", "IMPL")
    try:
        for kernel in KERNELS:
            for name in (kernel, f"{kernel}_forward", f"{kernel}_backward"):
                if op := getattr(torch.ops.aten, name, None):
                    routine = partial(probe, op.default, kernel, name.endswith("_backward"))
                    library.impl(name, routine, "BackendSelect", with_keyset=True)
        yield executions
    finally:
        library._destroy()


def _execution(kernel: str, backward: bool, args: Any) -> Execution:
    backend, operator = KERNELS[kernel]
    in_backward = torch._C._current_autograd_node() is not None
    call = FusedCall(
        backend,
        f"{kernel_label(backend)} {operator}",
        "backward" if backward else "forward",
        _source(),
        recomputed=in_backward and not backward,
    )
    # The forward method of an autograd.Function runs with both kinds of differentiation off.
    own_rule = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    recorded = torch.is_grad_enabled() and any(x.requires_grad for x in _floats(args))
    return Execution(call, own_rule or recorded)


def _source() -> str:
    frame = sys._getframe().f_back
    while frame and not frame.f_code.co_filename.startswith(PACKAGE + "executors"):
        if not (library_of(frame) == "torch" or is_ours(frame.f_code.co_filename)):
            return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    return "a line inside PyTorch"


def _floats(values: Any) -> Iterator[torch.Tensor]:
    for x in values:
        if isinstance(x, list | tuple):
            yield from _floats(x)
        elif isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel():
            yield x


@torch.no_grad()
def _spoil(results: list[torch.Tensor], backward: bool, strength: float) -> None:
    """Raise every element by about `strength` times the size of its tensor.

    Unevenly, since a normalisation would remove a constant. In place, since compiled code relies
    on the strides. Gradients that are all zero stay so: that call was given no cotangent.
    What is not finite becomes so, which shows a kernel whose results are all NaN.
    """
    sizes = [float(x.nan_to_num_(0, 0, 0).abs().max()) for x in results]
    for x, size in zip(results, sizes, strict=True):
        ripple = (1 + torch.arange(x.shape[-1], device=x.device) % 3) / 3
        size = size or (max(sizes) if backward else 1.0)
        raised = x.float() + strength * (x.float().abs() / 2 + ripple * size)
        x.copy_(raised.clamp(max=torch.finfo(x.dtype).max))
