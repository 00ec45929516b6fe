"""Checks each access of a kernel in Triton's interpreter against the tensor that it belongs to.

A pointer carries the number of its tensor in its top bits, and keeps it through any arithmetic.
Triton-Sanitizer does a like job, but needs a solver and a web server, and exits at a fault.
"""

import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from ...frames import is_ours, library_of

_SHIFT = 49  # An address has 47 bits, and an offset may take it below 0.
_HALF, _MOST_TAGS = 2 ** (_SHIFT - 1), 2 ** (63 - _SHIFT) - 1


@dataclass(frozen=True)
class _Tensor:
    name: str = field(compare=False)
    pointer: int
    itemsize: int
    start: int
    end: int
    """Of its storage. A view may be padded by its owner, so all of that is its own."""


class Addresses:
    """Of one call's launches. A pointer that one of them stores may be used by a later one."""

    def __init__(self, faults: dict[Any, str]) -> None:
        self._faults, self._spare = faults, np.zeros(1, np.int64)
        self._numbered: list[_Tensor] = []

    def launch(self, kernel: str, arguments: Mapping[str, Any]) -> None:
        leaves = [leaf for argument in arguments.items() for leaf in _leaves(*argument)]
        self._kernel, self._integers = kernel, {x for _, x in leaves if isinstance(x, int)}
        self._tensors = [_described(name, x) for name, x in leaves if hasattr(x, "data_ptr")]
        if len(self._numbered) + len(self._tensors) > _MOST_TAGS:
            self._numbered = []

    def tag(self, tensor: Any) -> int:
        """What to add to its address."""
        self._numbered.append(self._tensors[self._tensors.index(_described("", tensor))])
        return len(self._numbered) << _SHIFT

    def real(self, verb: str, pointers: Any, wanted: np.ndarray) -> Any:
        """The pointers without their tags. One that is out of bounds is noted, and led aside."""
        every = pointers.data.astype(np.int64)
        wanted = np.broadcast_to(wanted, every.shape)
        addresses, width = every[wanted], max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        numbers = (addresses + _HALF) >> _SHIFT
        addresses -= numbers << _SHIFT
        alike = numbers.size and numbers.min() == numbers.max()
        # One with no tag was put into memory by the host, so that nothing says whose it is.
        for number in filter(None, numbers[:1] if alike else np.unique(numbers)):
            tensor = self._numbered[number - 1] if 0 < number <= len(self._numbered) else None
            outside = numbers == number
            for allowed in self._reached_from(tensor) if tensor else ():
                outside &= (addresses < allowed.start) | (addresses > allowed.end - width)
            if outside.any():
                self._note(verb, tensor, int(addresses[outside][0]))
                addresses[outside] = self._spare.ctypes.data
        every[wanted] = addresses
        return type(pointers)(every.view(np.uint64), pointers.dtype)

    def _reached_from(self, tensor: _Tensor) -> Iterator[_Tensor]:
        """A kernel that is given the distance to another tensor may reach that one too."""
        yield tensor
        for other in self._tensors:
            distance = other.pointer - tensor.pointer
            if distance and distance / tensor.itemsize in self._integers:
                yield other

    def _note(self, verb: str, tensor: _Tensor | None, address: int) -> None:
        text = f"{self._kernel} {verb} through a pointer that lies in none of its tensors"
        if tensor:
            offset, first, end = (
                (x - tensor.pointer) // tensor.itemsize for x in (address, tensor.start, tensor.end)
            )
            wraps = offset < -(2**30) and offset + 2**32 < end
            text = (
                f"{self._kernel} {verb} {tensor.name} out of bounds, at offset {offset:,}; its "
                f"memory has the offsets {first:,} to {end - 1:,}"
            ) + ". The offset may have wrapped at 32 bits" * wraps
        lines = _kernel_lines()
        self._faults.setdefault((verb, tensor and tensor.name, *lines), "\n".join([text, *lines]))


def checking(builder: Any, addresses: Addresses) -> dict[str, Callable[..., Any]]:
    """Methods to replace the builder's own. Block pointers and descriptors end in these too."""

    def method(name: str, verb: str, pointers: int, mask: int | None) -> Callable[..., Any]:
        unchecked = getattr(builder, name)

        def checked(self: Any, *given: Any, **keywords: Any) -> Any:
            args, wanted = list(given), np.array(True)
            if mask is not None:
                # The interpreter's masks are not all booleans, though its accesses take no other.
                wanted = np.asarray(args[mask].data, bool)
                args[mask] = type(args[pointers])(wanted, sys.modules["triton.language"].int1)
            args[pointers] = addresses.real(verb, args[pointers], wanted)
            return unchecked(self, *args, **keywords)

        return checked

    # With the places of the pointers and the mask among the arguments.
    accesses = (
        ("create_masked_load", "loads", 0, 1),
        ("create_masked_store", "stores to", 0, 2),
        ("create_atomic_rmw", "updates", 1, 3),
        ("create_atomic_cas", "updates", 0, None),
    )
    return {access[0]: method(*access) for access in accesses}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple):
        for index, part in enumerate(value):
            yield from _leaves(f"{name}[{index}]", part)
    else:
        yield name, value.base if hasattr(value, "block_shape") else value  # A descriptor.


def _described(name: str, tensor: Any) -> _Tensor:
    tensor = getattr(tensor, "base", tensor)  # As `triton.reinterpret` wraps it.
    start, size = (memory := tensor.untyped_storage()).data_ptr(), memory.nbytes()
    return _Tensor(name, tensor.data_ptr(), tensor.element_size(), start, start + size)


def _kernel_lines() -> list[str]:
    """From the kernel down to the helper that makes the access."""
    launcher = sys.modules["triton.runtime.interpreter"].GridExecutor.__call__.__code__
    inside = takewhile(lambda x: x[0].f_code is not launcher, traceback.walk_stack(sys._getframe()))
    places = [(f.f_code.co_filename, line) for f, line in inside if library_of(f) != "triton"]
    return [
        f"  at {os.path.basename(file)}:{line}: {linecache.getline(file, line).strip()}"
        for file, line in reversed(places)
        if not is_ours(file)
    ]
