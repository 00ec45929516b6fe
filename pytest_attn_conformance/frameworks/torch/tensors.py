"""Arrays as tensors in a memory layout, and back. It is pasted into scripts, so it stands alone."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..eager.bands import BAND, Bands
from .far import far_apart

# NumPy knows these only through ml_dtypes, so they cross as integers of the same width.
_AS_BITS = {"bfloat16": "int16", "float8_e4m3fn": "int8", "float8_e5m2": "int8"}
_MIXED = ("permuted", "sliced", "contiguous")
_OPERANDS = ("query", "key", "value")
_MARGIN = 256  # Elements. An offset of so many keeps any alignment.


def to_tensor(array: np.ndarray) -> torch.Tensor:
    name = array.dtype.name
    return torch.from_numpy(array.copy().view(_AS_BITS.get(name, name))).view(getattr(torch, name))


def to_array(tensor: torch.Tensor) -> np.ndarray:
    name = str(tensor.dtype).removeprefix("torch.")
    if type(tensor) is not torch.Tensor:  # A subclass may only wrap the one that has the values.
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
    bits = tensor.detach().view(getattr(torch, _AS_BITS.get(name, name)))
    return bits.numpy(force=True).copy().view(name)


class TensorBands(Bands):
    """They lie outside a tensor's storage, so that nothing about the tensor shows them."""

    def _enclosed(self, x: torch.Tensor, filling: np.ndarray) -> tuple[Any, Any]:
        band = torch.from_numpy(filling).to(x.device)
        memory = torch.cat([band, _memory(x).view(torch.uint8), band])
        inside = memory.untyped_storage()[BAND : len(memory) - BAND]
        return _on(inside, x), memory

    def _read(self, band: torch.Tensor) -> np.ndarray:
        return band.numpy(force=True)


class Given:
    """Fresh tensors in one layout. It remembers every byte of the memory that they lie in.

    Of those that lie `far` apart, it remembers only the elements.
    """

    def __init__(
        self,
        tensors: Mapping[str, torch.Tensor],
        layout: str,
        heads_first: Collection[str],
        far: Collection[str] = (),
        of: str = "",
    ) -> None:
        self.bands, self._far, self._of = TensorBands(), far, of
        self.tensors = {n: x.detach() for n, x in _laid_out(tensors, layout, heads_first).items()}
        sharing: dict[int, list[str]] = {}
        for name, x in self.tensors.items():
            sharing.setdefault(x.untyped_storage().data_ptr(), []).append(name)
        for names in sharing.values():
            first = self.tensors[names[0]]
            if names[0] in far:
                self.tensors[names[0]] = far_apart(first)
            else:
                memory = self.bands.around(of + " and ".join(names), first).untyped_storage()
                self.tensors |= {name: _on(memory, self.tensors[name]) for name in names}
        self._remember()

    def _remember(self) -> None:
        self._before = {n: (self._held(n).clone(), _geometry(x)) for n, x in self.tensors.items()}

    def _held(self, name: str) -> torch.Tensor:
        x = self.tensors[name]
        return _memory(x.detach().contiguous() if name in self._far else x)

    def refill(self, tensors: Mapping[str, torch.Tensor]) -> None:
        with torch.no_grad():
            for name, x in self.tensors.items():
                x.copy_(tensors[name])
        self._remember()

    def changes(self, writable: Collection[str] = ()) -> list[tuple[str, str]]:
        """The kind and text of each, since it was last asked."""
        if changes := [("changed-input", text) for text in self._changes(writable)]:
            self._remember()
        return changes + [("out-of-bounds", text) for text in self.bands.overruns()]

    def _changes(self, writable: Collection[str]) -> Iterator[str]:
        """Contents are compared, since a kernel's writes do not move the version counter."""
        of = self._of
        for name, x in self.tensors.items():
            before, geometry = self._before[name]
            if _geometry(x) != geometry:
                yield f"reshapes {of}{name} in place"
            elif torch.equal(self._held(name), before):
                continue
            elif name in self._far:
                yield from [f"changes {of}{name}"] * (name not in writable)
            else:
                old, new = to_array(before.as_strided(*geometry).view(x.dtype)), to_array(x)
                if name not in writable and old.tobytes() != new.tobytes():
                    yield f"changes {of}{name}"
                if self._changed_beside(x, before):
                    yield f"writes to the memory beside {of}{name}"

    def _changed_beside(self, x: torch.Tensor, before: torch.Tensor) -> bool:
        differs = _memory(x) != before
        for other in self.tensors.values():
            if _memory(other).data_ptr() == _memory(x).data_ptr():
                differs.as_strided(*_geometry(other)).fill_(False)
        return bool(differs.any())


def _geometry(x: torch.Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.storage_offset()


def _on(memory: torch.UntypedStorage, x: torch.Tensor) -> torch.Tensor:
    """A tensor that lies in this memory as that one does in its own."""
    return x.new_empty(0).set_(memory, x.storage_offset(), x.shape, x.stride())


def _memory(x: torch.Tensor) -> torch.Tensor:
    """All of the tensor's storage, as integers, among which NaN equals itself."""
    dtype = getattr(torch, f"int{8 * x.element_size()}")
    return torch.tensor([], dtype=dtype, device=x.device).set_(x.untyped_storage())


def _laid_out(
    tensors: Mapping[str, torch.Tensor], layout: str, heads_first: Collection[str]
) -> dict[str, torch.Tensor]:
    placed: dict[str, torch.Tensor] = {}
    fused: dict[Any, list[str]] = {}
    for index, (name, x) in enumerate(tensors.items()):
        how = _MIXED[index % len(_MIXED)] if layout == "mixed" else layout
        if how.startswith("mixed-"):
            how = "permuted" if name.split("_")[0] in how.split("-") else "contiguous"
        placed[name] = x = x.clone(memory_format=torch.contiguous_format)
        if how == "offset":
            buffer = _rubbish(x, (x.numel() + 2 * _MARGIN,))
            placed[name] = buffer[_MARGIN:-_MARGIN].view(x.shape).copy_(x)
        if x.ndim < 2:
            continue
        if how == "permuted" and x.ndim > 2:
            placed[name] = x.swapaxes(-3, -2).contiguous().swapaxes(-3, -2)
        elif how == "prefix":  # The filled part of a cache.
            axis = x.ndim - 2 if name in heads_first else 1
            longer = (*x.shape[:axis], x.shape[axis] + 8, *x.shape[axis + 1 :])
            placed[name] = _rubbish(x, longer).narrow(axis, 0, x.shape[axis]).copy_(x)
        elif how == "last-transposed":
            placed[name] = x.mT.contiguous().mT
        elif how == "last":
            placed[name] = _rubbish(x, (*x.shape, 2))[..., 1].copy_(x)
        elif how.startswith("expanded"):
            placed[name] = _expanded(x, x.ndim - (how != "expanded-last"))
        elif how == "sliced":
            fused.setdefault((x.shape, x.dtype), []).append(name)
    if layout == "sliced-heads":
        placed |= _side_by_side(placed, heads_first)
    for (shape, _), names in fused.items():
        buffer = _rubbish(placed[names[0]], (*shape[:-1], max(len(names), 3), shape[-1]))
        for slot, name in enumerate(names, -len(names)):
            placed[name] = buffer[..., slot, :].copy_(placed[name])
    return placed


def _side_by_side(
    tensors: Mapping[str, torch.Tensor], heads_first: Collection[str]
) -> dict[str, torch.Tensor]:
    """Those that one projection could give, as views of its result: a token's heads in a row."""

    def turned(name: str, x: torch.Tensor) -> torch.Tensor:
        return x.swapaxes(-3, -2) if name in heads_first else x

    operands = {n: turned(n, x) for n, x in tensors.items() if n.split("_")[-1] in _OPERANDS}
    views = {}
    for tokens in {x.shape[:-2] for x in operands.values()}:
        rows = {name: x.flatten(-2) for name, x in operands.items() if x.shape[:-2] == tokens}
        parts = torch.cat(list(rows.values()), -1).split([x.shape[-1] for x in rows.values()], -1)
        for name, part in zip(rows, parts, strict=True):
            views[name] = turned(name, part.unflatten(-1, operands[name].shape[-2:]))
    return views


def _rubbish(like: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """An integer may be an index, so it has to stay within any array."""
    return like.new_full(shape, float("nan") if like.is_floating_point() else 0)


def _expanded(x: torch.Tensor, axes: int) -> torch.Tensor:
    """A stride of 0 on each of the first axes along which the values repeat."""
    part = x
    for axis in range(axes):
        if torch.equal(part, (first := part.narrow(axis, 0, 1)).expand_as(part)):
            part = first
    return part.clone(memory_format=torch.contiguous_format).expand_as(x)
