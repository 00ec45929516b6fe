"""Probes for `backend="triton"`: behind each launch, and behind logits that PyTorch computes."""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch

from ....errors import own_work
from ...calls import MATH
from ..far import is_huge
from .probes import Execution, Spoil, execution, has_values, intercepting, spoil_results

_MATMULS = {"bmm": 1, "mm": 1, "baddbmm": 2}
"""Each with the place of its second factor."""
_FLOATS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@contextmanager
def probing(executions: list[Execution], spoil: Spoil, head_dims: Sequence[int]) -> Iterator[None]:
    """`head_dims` are those of the query and the value, if the operator has them."""

    def noted(backend: str, kernel: str, results: list[torch.Tensor]) -> None:
        backward = torch._C._current_autograd_node() is not None
        found = execution(backend, "", backward, results)
        executions.append(replace(found, call=replace(found.call, kernel=kernel)))
        if results and (strength := spoil(len(executions) - 1, executions[-1].call)):
            spoil_results([x.data for x in results], backward, strength)

    def launching(run: Callable[..., Any]) -> Callable[..., Any]:
        def launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            with own_work():
                tensors = list(_alterable([*args, *kwargs.values()]))
                before = list(map(_bits, tensors))
            returned = run(kernel, *args, **kwargs)
            with own_work():
                pairs = zip(tensors, before, strict=True)
                written = [x for x, old in pairs if not torch.equal(_bits(x), old)]
                noted("triton", f"Triton's {kernel.fn.__name__}", written)
            return returned

        return launch

    def multiplying(place: int) -> Callable[..., Any]:
        def matmul(op: Any, *args: Any, **kwargs: Any) -> Any:
            result, (summed, keys) = op(*args, **kwargs), args[place].shape[-2:]
            # A wrapper may well rotate heads, merge splits or sum rows, but not take Q times K.
            if summed in head_dims[:1] and keys not in (1, *head_dims) and has_values(args):
                with own_work():
                    noted(MATH, "PyTorch's product over the head dim", [result])
            return result

        return matmul

    with ExitStack() as stack:
        if "triton" in sys.modules:
            interpreted = importlib.import_module("triton.runtime.interpreter").InterpretedFunction
            for kind in (sys.modules["triton"].JITFunction, interpreted):
                stack.enter_context(patch.object(kind, "run", launching(kind.run)))
            for name, place in _MATMULS.items():
                stack.enter_context(intercepting(name, multiplying(place)))
        yield


def _alterable(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        x = getattr(value, "base", value)  # Of a descriptor, or of `triton.reinterpret`.
        if x is not value and (dtype := _FLOATS.get(str(getattr(value, "dtype", "")))):
            x = x.view(dtype)
        if isinstance(x, tuple):
            yield from _alterable(x)
        elif torch.is_tensor(x) and x.is_floating_point() and x.itemsize > 1 and not is_huge(x):
            yield x[None] if x.ndim == 0 else x


def _bits(x: torch.Tensor) -> torch.Tensor:
    """Among which NaN equals itself."""
    return x.detach().view(getattr(torch, f"int{8 * x.itemsize}")).clone()
