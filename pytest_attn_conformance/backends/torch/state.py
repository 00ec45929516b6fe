"""The tensors that a PyTorch step can reach, so that it can be run again from the same state."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from ...errors import SetupError
from ...frames import is_ours

_STATEFUL = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer)
_COUNTING = (torch.nn.Module, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)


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
        names = list(_names(x.__code__))
        held = [*inspect.getclosurevars(x).nonlocals.values(), *map(x.__globals__.get, names)]
        # As in `models.encoder`. Whatever else a module holds would lead all over Python.
        beside = (vars(m).get(name) for m in held if isinstance(m, ModuleType) for name in names)
        return [*held, *(y for y in beside if isinstance(y, _STATEFUL)), x.__defaults__]
    return list(getattr(x, "__dict__", {}).values())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _names(inner)


class State:
    def __init__(self, *roots: Any) -> None:
        found = list(reachable(*roots))
        self.tensors = [x for x in found if isinstance(x, torch.Tensor)]
        if any(torch.nn.parameter.is_lazy(x) or x.is_meta for x in self.tensors):
            raise SetupError("the kernel check needs values: call a lazy model once, or load it")
        self._values = [x.detach().clone() for x in self.tensors]
        self._grads = [(x, x.grad, copy.deepcopy(x.grad)) for x in self.tensors if x.is_leaf]
        # An optimiser makes its state in the first step, and a cache grows.
        self._containers = [(x, x.copy()) for x in found if isinstance(x, dict | list)]
        self._attributes = [(vars(x), vars(x).copy()) for x in found if isinstance(x, _COUNTING)]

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
        for attributes, saved in self._attributes:
            _refill(attributes, saved)
        # One with no tensor may be a library's registry, which is filled only once.
        for container, saved in self._containers:
            if _differs(container, saved) and any(map(torch.is_tensor, reachable(container))):
                _refill(container, saved)


def _differs(container: Any, saved: Any) -> bool:
    now, before = (x.values() if isinstance(x, dict) else x for x in (container, saved))
    return list(map(id, now)) != list(map(id, before))


def _refill(container: Any, saved: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(saved)


def as_floats(x: torch.Tensor) -> np.ndarray:
    x = torch.cat([part.flatten() for part in x.unbind()]) if x.is_nested else x.detach().to_dense()
    return (x.abs() if x.is_complex() else x).float().numpy(force=True).copy()
