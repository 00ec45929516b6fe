"""Random inputs that are the same on every machine and NumPy version."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import jax.numpy as jnp
import numpy as np

_MOST_KEPT = 2**18  # Numbers of one stream.


@dataclass(frozen=True)
class Draws:
    """One stream per array, so that dropping an option leaves the other arrays as they were.

    Under vmap, `index` counts the mapped calls. An array that is not `mapped` ignores it.
    """

    seed: int
    index: int = 0
    mapped: Collection[str] | None = None

    def position(self, name: str) -> int:
        return self.index if self.mapped is None or name in self.mapped else 0

    def normal(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return _normal(shape, self.seed, name, self.position(name))

    def cotangent(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return _normal(shape, self.seed, "cotangent", name, self.index)

    def structure(self, name: str) -> np.random.RandomState:
        """For masks and the like. It ignores the seed: which rows are empty is part of the case,
        and a strict known failure must not come and go with the seed."""
        return _stream(name, self.position(name))

    def lengths(self, name: str, choices: list[int], count: int) -> np.ndarray:
        return np.resize(np.roll(choices, -self.position(name)), count).astype(np.int32)


def rounded(array: np.ndarray, dtype: str) -> np.ndarray:
    return np.asarray(array).astype(jnp.dtype(dtype))


def _normal(shape: tuple[int, ...], *key: object) -> np.ndarray:
    """A smaller array is the start of a larger one, so most cases need not draw again."""
    size = prod(shape)
    if size > _MOST_KEPT:
        return _stream(*key).standard_normal(shape)
    stream, drawn = _kept(key)
    if size > len(drawn[0]):
        drawn[0] = np.append(drawn[0], stream.standard_normal(size - len(drawn[0])))
    return drawn[0][:size].reshape(shape).copy()


@lru_cache(32)
def _kept(key: tuple[object, ...]) -> tuple[np.random.RandomState, list[np.ndarray]]:
    return _stream(*key), [np.empty(0)]


def _stream(*key: object) -> np.random.RandomState:
    # RandomState's streams are frozen; Generator's may change between NumPy versions.
    return np.random.RandomState(zlib.crc32(repr(key).encode()))
