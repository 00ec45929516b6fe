"""All that a PyTorch step has computed, in a form that is small enough to send and compare."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from ...holdings import is_a, reachable, slots
from .probes import has_values, uncompiled

_SUMS = 127
"""For each array. A prime, so that no sum runs along one axis, where a softmax adds up to 1."""
_MANY = 16


class Digest(NamedTuple):
    sums: np.ndarray
    fine: bool
    """Whether it has so many floating-point elements that any real change shows in one."""


class Results:
    def __init__(self) -> None:
        self.arrays: list[Digest] = []
        self.numbers: list[float] = []
        self.devices: set[str] = set()
        self.differentiated = False

    def add(self, root: Any) -> None:
        """All that it holds now, with the gradients."""
        for x in reachable(root, (torch.Tensor, np.ndarray), installed=True):
            if is_a(x, torch.Tensor):
                self.devices.add(x.device.type)
                for tensor in (x, x.grad if x.is_leaf or x.retains_grad else None):
                    self.arrays += map(_digest, _values(tensor))
            # A mapped file may be a whole data set.
            elif is_a(x, np.ndarray) and x.dtype.kind in "biufc" and not is_a(x, np.memmap):
                self.arrays.append(_digest(np.asarray(x)))
            elif is_a(x, float | np.floating | np.integer | np.bool_):
                self.numbers.append(float(x))
            elif is_a(x, int | str | bytes):  # Such as tokens, or the text that they spell.
                self.numbers.append(hash(x))

    @contextmanager
    def adding_gradients(self) -> Iterator[None]:
        """And what is differentiated. A step may clear both, and its update may round to 0."""
        engine, later = torch.autograd._engine_run_backward, []

        def backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
            if not has_values(roots):
                return engine(roots, *args, **kwargs)
            self.differentiated = True
            leaves, gradients = list(_leaves(roots)), engine(roots, *args, **kwargs)
            if torch._C._current_autograd_node() is None:
                later.append((roots, gradients))  # Inside torch.func they cannot be read yet.
            if kwargs.get("accumulate_grad"):
                self.add([leaf.grad for leaf in leaves])
            return gradients

        with patch("torch.autograd._engine_run_backward", uncompiled(backward)):
            yield
        self.add(later)


def _leaves(roots: Any) -> Iterator[torch.Tensor]:
    seen, waiting = set(), [getattr(root, "grad_fn", None) for root in roots]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if type(node).__name__ == "AccumulateGrad":
                yield node.variable


def _values(x: Any) -> list[np.ndarray]:
    if not torch.is_tensor(x) or x.is_meta or torch.nn.parameter.is_lazy(x):
        return []
    if torch._C._functorch.is_functorch_wrapped_tensor(x):
        return _values(torch._C._functorch.get_unwrapped(x))
    if torch._C._dispatch_keys(x).has(torch.DispatchKey.Python):  # It wraps other tensors.
        return [y for part in (*vars(x).values(), *slots(x).values()) for y in _values(part)]
    if x.is_nested:
        return [y for part in x.unbind() for y in _values(part)]
    if x.is_sparse or x.is_quantized:
        return _values(x._values() if x.is_sparse else x.dequantize())
    with torch._C.DisableTorchFunctionSubclass():
        if x.layout == torch.strided and not x.untyped_storage().size():
            return []  # A sharded model frees the storage of weights that it is not using.
        x = x.detach().to_dense()
        narrow = x.is_floating_point() and x.element_size() < 4
        return [(x.float() if narrow else x).numpy(force=True)]


def _digest(x: np.ndarray) -> Digest:
    """A few sums that move if any element does, and a count of what is not finite."""
    flat = (x.real + x.imag if x.dtype.kind == "c" else x).reshape(-1)
    with np.errstate(all="ignore"):
        if lost := flat.size - np.count_nonzero(finite := np.isfinite(flat)):
            flat = np.where(finite, flat, 0)
        whole = flat.size - flat.size % _SUMS
        sums = flat[:whole].reshape(-1, _SUMS).sum(0, np.float64)[: flat.size]
        sums[: flat.size - whole] += flat[whole:]
    return Digest(np.append(sums, [lost] * bool(lost)), flat.dtype.kind == "f" and x.size > _MANY)
