"""Random inputs that are the same on every machine and NumPy version."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod

import ml_dtypes  # noqa: F401  (It gives NumPy the dtype "bfloat16".)
import numpy as np

from .call import Sizes
from .sampling import Sample

MOST_KEPT = 2**21
"""Numbers of one stream."""


@dataclass(frozen=True)
class Draws:
    """One stream per array, so that dropping an option leaves the other arrays as they were.

    Under vmap, `index` counts the mapped calls. An array that is not `mapped` ignores it.
    """

    seed: int
    index: int = 0
    mapped: Collection[str] | None = None
    sizes: Sizes = field(default_factory=dict)
    """Those of the case, for an operator with a `Sizing`."""
    sample: Sample = field(default_factory=dict)
    """The rows that will be checked, if not all. A cotangent has to be zero on the others."""

    def position(self, name: str) -> int:
        return self.index if self.mapped is None or name in self.mapped else 0

    def sharing(self, name: str, count: int) -> list["Draws"]:
        """Those of `count` mapped calls that get the same array as this one."""
        calls = (replace(self, index=index) for index in range(count))
        return [other for other in calls if other.position(name) == self.position(name)]

    def normal(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return _normal(shape, self.seed, name, self.position(name)).copy()

    def cotangent(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return _normal(shape, self.seed, "cotangent", name, self.index).copy()

    def structure(self, name: str) -> np.random.RandomState:
        """For masks and the like. It ignores the seed: which rows are empty is part of the case,
        and a strict known failure must not come and go with the seed."""
        return _stream(name, self.position(name))

    def lengths(self, name: str, choices: list[int], count: int) -> np.ndarray:
        return np.resize(np.roll(choices, -self.position(name)), count).astype(np.int32)


def rounded(array: np.ndarray, dtype: str) -> np.ndarray:
    return np.asarray(array).astype(dtype)


def _normal(shape: tuple[int, ...], *key: object) -> np.ndarray:
    """Arrays of any shape start with the same numbers, so those are drawn once."""
    if (count := prod(shape)) > MOST_KEPT:
        return _stream(*key).standard_normal(shape)
    drawn = _drawn(*key)
    if count > len(drawn.numbers):
        more = drawn.stream.standard_normal(count - len(drawn.numbers))
        drawn.numbers = np.concatenate([drawn.numbers, more])
    return drawn.numbers[:count].reshape(shape)


@dataclass
class _Drawn:
    stream: np.random.RandomState
    numbers: np.ndarray


@lru_cache(maxsize=16)
def _drawn(*key: object) -> _Drawn:
    return _Drawn(_stream(*key), np.zeros(0))


def _stream(*key: object) -> np.random.RandomState:
    # RandomState's streams are frozen; Generator's may change between NumPy versions.
    return np.random.RandomState(zlib.crc32(repr(key).encode()))
