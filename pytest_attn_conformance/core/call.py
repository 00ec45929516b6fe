"""One call in the contract's terms, and what the oracle expects of it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .sampling import Sample, spread, take

Arrays = Mapping[str, np.ndarray]
Sizes = Mapping[str, int]


def unnumbered(name: str) -> str:
    """The argument that an array belongs to. Those of a list are numbered, as in `weight_0`."""
    return re.sub(r"_\d+$", "", name)


@dataclass(frozen=True)
class Expected:
    """A result or gradient. An infinite bound asks only for a finite value; NaN asks nothing.

    An infinite answer is met by itself, and by any number of at most minus its bound.
    """

    want: np.ndarray
    bound: np.ndarray


@dataclass(frozen=True)
class Call:
    """Before any transform. The arrays are already rounded to their dtypes."""

    arrays: Arrays
    options: Mapping[str, Any]
    """The arguments that are Python values."""
    cotangents: Arrays
    """One for each result that is differentiated, with that result's shape and dtype."""
    results: Mapping[str, tuple[tuple[int, ...], tuple[str, ...]]]
    """In the order that they are returned: each one's shape, and the dtypes that it may have."""
    axes: Mapping[str, str]
    """A letter for each axis of each array and result."""
    reading: Any = None
    """The operator's own record of what its oracle must know and the function is not told."""
    weak: tuple[str, ...] = ()
    """The arrays that are weakly typed, in a framework that has such types."""
    sample: Sample = field(default_factory=dict)
    """The rows that are checked, if not all. The cotangents are zero on the others."""

    @property
    def differentiable(self) -> tuple[str, ...]:
        return tuple(name for name, array in self.arrays.items() if array.dtype.kind not in "biu")

    def with_arrays(self, **changes: Any) -> "Call":
        return replace(self, arrays={**self.arrays, **changes})

    def with_options(self, **changes: Any) -> "Call":
        return replace(self, options={**self.options, **changes})

    def with_reading(self, **changes: Any) -> "Call":
        return replace(self, reading=replace(self.reading, **changes))

    def sampled(self) -> "Call":
        """The smaller call that holds only the sample."""

        def taken(arrays: Arrays) -> Arrays:
            return {name: take(x, self.axes[name], self.sample) for name, x in arrays.items()}

        return replace(
            self, arrays=taken(self.arrays), cotangents=taken(self.cotangents), sample={}
        )

    def whole(self, name: str, part: Expected, outside: float) -> Expected:
        """An answer of `sampled()`, at this call's size. Outside the sample a gradient is zero,
        and a result has the bound `outside`."""
        if not self.sample:
            return part
        if name in self.results:
            letters, shape = self.axes[name], self.results[name][0]
        else:
            letters, shape, outside = self.axes[name[1:]], self.arrays[name[1:]].shape, 1e-30
        return Expected(
            spread(part.want, letters, self.sample, shape, 0.0),
            spread(part.bound, letters, self.sample, shape, outside),
        )

    def ignoring(self, names: Iterable[str]) -> Iterator[tuple[str, "Call"]]:
        """For each of these arguments that the call has, the misreading that leaves it out."""
        for name in names:
            if name in self.arrays or name in self.options:
                arrays = {key: value for key, value in self.arrays.items() if key != name}
                options = {key: value for key, value in self.options.items() if key != name}
                yield f"{name} is ignored", replace(self, arrays=arrays, options=options)


Rerun = Callable[[Sequence[Call]], list[Arrays]]
"""Runs a case's program on other array values, and returns each call's plain results, with the
gradients that it has for itself."""
