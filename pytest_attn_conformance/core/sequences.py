"""The sequences of a call, which must not affect each other."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .call import Arrays, Call, Expected
from .sampling import Sample, take

NAN_NEIGHBOUR = "nan-neighbour"
"""The hard input in which half of the sequences are NaN."""
REPEATED = "repeated"
"""On the same axis, it marks a call that is made again, and once more after one with NaN."""


@dataclass(frozen=True)
class Sequences:
    owners: Callable[[Call], Arrays]
    """For each array and result that is not shared, the sequence of each element, or else -1.
    It broadcasts to that array."""
    alone: Callable[[Call], tuple[int, Call]]
    """One sequence's number, and a call that holds only that one."""

    @classmethod
    def along(cls, letter: str) -> "Sequences":
        """Each index of that axis is one."""

        def owners(call: Call) -> Arrays:
            shapes = {name: x.shape for name, x in call.arrays.items()}
            shapes |= {name: shape for name, (shape, _) in call.results.items()}
            return {
                name: np.indices(shape, sparse=True)[call.axes[name].index(letter)]
                for name, shape in shapes.items()
                if letter in call.axes[name]
            }

        def alone(call: Call) -> tuple[int, Call]:
            last = max(int(x.max()) for x in owners(call).values())
            return last, cut(call, {letter: np.array([last])})

        return cls(owners, alone)

    def floats(self, call: Call) -> tuple[str, ...]:
        """The arrays of the sequences that can hold NaN."""
        owned = self.owners(call)
        return tuple(name for name in call.differentiable if name in owned)

    def spoilt(self, call: Call) -> Arrays:
        """Where the sequences lie that get NaN: one and two places before and after the others."""
        return {name: np.isin(x % 4, (1, 2)) for name, x in self.owners(call).items()}

    def with_nan(self, call: Call, names: Collection[str]) -> Call:
        spoilt = self.spoilt(call)
        return call.with_arrays(**{name: as_nan(call.arrays[name], spoilt[name]) for name in names})

    def of_the_others(self, call: Call, answers: Mapping[str, Expected]) -> dict[str, Expected]:
        """Nothing is asked of the sequences with NaN, nor of a gradient that they share in."""
        spoilt, kept = self.spoilt(call), {}
        for name, answer in answers.items():
            array = name if name in call.results else name[1:]
            left_open = spoilt.get(array, np.array(True))
            if array in spoilt and call.sample:
                shape = call.results[name][0] if name in call.results else call.arrays[array].shape
                sample = {} if shape == answer.bound.shape else call.sample
                left_open = take(np.broadcast_to(left_open, shape), call.axes[array], sample)
            kept[name] = Expected(answer.want, np.where(left_open, np.nan, answer.bound))
        return kept


def as_nan(x: np.ndarray, where: np.ndarray | bool = True) -> np.ndarray:
    return np.where(where, np.array(np.nan, x.dtype), x)


def cut(call: Call, part: Sample) -> Call:
    """A call of its own, of only these indices. Unlike a sample's, its results are smaller too."""
    sizes = {letter: len(indices) for letter, indices in part.items()}
    results = {
        name: (tuple(sizes.get(a, n) for a, n in zip(call.axes[name], shape, strict=True)), dtypes)
        for name, (shape, dtypes) in call.results.items()
    }
    return replace(call, results=results, sample=part).sampled()
