"""Calls a function through CUDA graphs, as an engine does: captured once, and then replayed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map_only


@dataclass(frozen=True)
class _Captured:
    graph: Any
    tensors: list[torch.Tensor]
    results: Any


def replaying(function: Callable[..., Any]) -> Callable[..., Any]:
    """A call is replayed if an earlier one had its shapes and its Python values."""
    captured: dict[str, _Captured] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = tree_flatten((args, kwargs))[0]
        tensors = [x for x in leaves if torch.is_tensor(x)]
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            return function(*args, **kwargs)
        key = repr([(x.shape, x.dtype) if torch.is_tensor(x) else x for x in leaves])
        if key not in captured:
            captured[key] = _capture(lambda: function(*args, **kwargs), tensors)
        return _replay(captured[key], tensors)

    return call


def _capture(call: Callable[[], Any], tensors: list[torch.Tensor]) -> _Captured:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    before = torch.cuda.get_sync_debug_mode()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call()  # It may compile and tune.
        # A wait for the device would fail the capture too, but leave PyTorch's generator broken.
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(before)
        with torch.cuda.graph(graph):
            results = call()
    torch.cuda.current_stream().wait_stream(side)
    return _Captured(graph, tensors, results)


@torch.no_grad()
def _replay(captured: _Captured, tensors: list[torch.Tensor]) -> Any:
    """A convention makes some tensors anew for each call, such as `out`, so those are copied."""
    pairs = list(zip(captured.tensors, tensors, strict=True))
    moved = [tuple(map(_once, pair)) for pair in pairs if not pair[0].is_set_to(pair[1])]
    for old, new in moved:
        old.copy_(new)
    captured.graph.replay()
    for old, new in moved:
        new.copy_(old)
    given = {id(old): new for old, new in pairs}
    return tree_map_only(
        torch.Tensor, lambda x: given[id(x)] if id(x) in given else x.clone(), captured.results
    )


def _once(x: torch.Tensor) -> torch.Tensor:
    """Without the repeats of an expanded axis, which cannot be written to."""
    return x[tuple(slice(None if stride else 1) for stride in x.stride())]
