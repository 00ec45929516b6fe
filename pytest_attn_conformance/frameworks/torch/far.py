"""Small tensors whose offsets pass 2^31 elements. It is pasted into scripts, so it stands alone."""

import mmap
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

WRAP = 2**31
_NO_RESERVE = 0x4000 * (sys.platform == "linux")  # Python names MAP_NORESERVE only from 3.13 on.
_CACHES = ("key_pages", "value_pages")
_SPARSE = ("aten.index", "aten.gather", "aten.new_", "aten.set_")


class WholeCache(BaseException):
    """No `except Exception` of the function's may swallow it."""


def far_apart(x: torch.Tensor) -> torch.Tensor:
    """A copy in which the last third of the first axis lies past 2^31.

    The stride itself fits 32 bits, or a kernel would get it as a wider number.
    """
    if len(x) < 3:
        return x
    each = x[0].numel()
    stride = -(-3 * WRAP // (2 * len(x) * 16 * each)) * 16 * each
    memory = _reserved(((len(x) - 1) * stride + each) * x.element_size(), x)
    strides = (stride, *x.contiguous().stride()[1:])
    return x.new_empty(0).set_(memory, 0, x.shape, strides).copy_(x)


def _reserved(size: int, like: torch.Tensor) -> torch.UntypedStorage:
    """On a CPU only the pages that are touched become resident."""
    if like.device.type != "cpu":
        return torch.UntypedStorage(size, device=like.device)
    # An offset that wraps leads here, and gives wrong values where it would end the process.
    before = WRAP * like.element_size()
    try:
        memory = mmap.mmap(-1, before + size, mmap.MAP_PRIVATE | _NO_RESERVE)
    except OSError as error:
        raise MemoryError(f"{(before + size) / 1e9:.0f} GB cannot be reserved: {error}") from None
    return torch.frombuffer(memory, dtype=torch.uint8, offset=before).untyped_storage()


def with_far_pages(call: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """Caches that are `far_apart` become contiguous ones of millions of pages, with their table."""

    def renumbered(tensors: dict[str, Any], **options: Any) -> dict[str, Any]:
        pages = tensors[_CACHES[0]]
        step = pages.stride(0) // pages[0].numel()
        shape = ((len(pages) - 1) * step + 1, *pages.shape[1:])
        strides = (pages[0].numel(), *pages.stride()[1:])
        whole = {
            name: tensors[name].as_strided(shape, strides) for name in _CACHES if name in tensors
        }
        table = tensors["page_table"] * step
        with _OnlyIndexing():
            results = call(tensors | whole | {"page_table": table}, **options)
        return {n: x[::step] if is_huge(x) else x for n, x in results.items()}

    return renumbered


def is_huge(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.numel() >= WRAP


class _OnlyIndexing(TorchDispatchMode):
    """A copy of such a cache would take gigabytes."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A list of tensors, as for `cat`, is one argument.
        given = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
        copies = op.overloadpacket.__name__ in ("index_put", "index_copy", "index_add")
        sparse = op.is_view or op.namespace != "aten" or str(op).startswith(_SPARSE)
        if any(map(is_huge, given)) and (copies or not sparse):
            raise WholeCache(op)
        return op(*args, **(kwargs or {}))
