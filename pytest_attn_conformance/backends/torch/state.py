"""The tensors that a PyTorch step can reach, so that it can be run again from the same state."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from ...frames import is_ours


def reachable(*roots: Any) -> Iterator[Any]:
    """All that they hold: in containers, attributes, closures, and the globals that code names."""
    seen: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        if id(x := waiting.pop()) not in seen:
            seen[id(x)] = x
            yield x
            waiting += reversed(_held_by(x))


def _held_by(x: Any) -> list[Any]:
    if isinstance(x, torch.Tensor | type | ModuleType):
        return []
    if isinstance(x, Mapping):
        return [*x.values(), *getattr(x, "__dict__", {}).values()]
    if isinstance(x, list | tuple | set):
        return list(x)
    if isinstance(x, partial):
        return [x.func, x.args, x.keywords]
    if isinstance(x, MethodType):
        return [x.__self__, x.__func__]
    if isinstance(x, FunctionType):
        if (x.__module__ or "").split(".")[0] == "torch" or is_ours(x.__code__.co_filename):
            return [getattr(x, "__wrapped__", None)]
        named = inspect.getclosurevars(x)
        return [*named.nonlocals.values(), *named.globals.values(), x.__defaults__]
    return list(getattr(x, "__dict__", {}).values())


class State:
    def __init__(self, *roots: Any) -> None:
        found = list(reachable(*roots))
        self.tensors = [x for x in found if isinstance(x, torch.Tensor)]
        self._values = [x.detach().clone() for x in self.tensors]
        self._grads = [(x, x.grad, copy.deepcopy(x.grad)) for x in self.tensors if x.is_leaf]
        # An optimiser makes its state in the first step, and a scheduler or a cache counts steps.
        self._dicts = [(x, dict(x)) for x in found if isinstance(x, dict)]
        self._dicts += [(vars(x), dict(vars(x))) for x in found if _is_torchs(x)]

    def written(self) -> Iterator[np.ndarray]:
        """How far each tensor has moved, and each gradient."""
        for x, before in zip(self.tensors, self._values, strict=True):
            yield as_floats(x) - as_floats(before) if x.shape == before.shape else as_floats(x)
        yield from (as_floats(x.grad) for x, *_ in self._grads if x.grad is not None)

    @contextmanager
    def restoring(self) -> Iterator[None]:
        gpus = {x.device.index for x in self.tensors if x.is_cuda}
        try:
            with torch.random.fork_rng(sorted(gpus)):
                yield
        finally:
            self._restore()

    def _restore(self) -> None:
        for x, before in zip(self.tensors, self._values, strict=True):
            if not np.array_equal(as_floats(x), as_floats(before), equal_nan=True):
                with torch.inference_mode(x.is_inference()), torch.no_grad():
                    x.copy_(before)
        for x, grad, before in self._grads:
            x.grad = None if grad is None else grad.copy_(before)
        for mapping, items in self._dicts:
            if list(map(id, mapping.values())) != list(map(id, items.values())):
                mapping.clear()
                mapping.update(items)


def _is_torchs(x: Any) -> bool:
    return isinstance(x, torch.nn.Module | torch.optim.lr_scheduler.LRScheduler)


def as_floats(x: torch.Tensor) -> np.ndarray:
    x = torch.cat([part.flatten() for part in x.unbind()]) if x.is_nested else x.detach().to_dense()
    return (x.abs() if x.is_complex() else x).float().numpy(force=True).copy()
