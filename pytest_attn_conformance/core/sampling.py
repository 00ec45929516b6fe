"""Checking a large call on some of its rows, so that the float64 oracle stays small.

The cotangent is zero outside the sample. Nothing then flows back from the other rows, and the
oracle of the sample alone gives every gradient whole.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Sample = Mapping[str, np.ndarray]
"""The sorted indices along some axes, by their letters. Other axes are whole."""


def some(size: int, count: int) -> np.ndarray:
    """Indices that hold the ends, then both sides of each power of two, then random ones."""
    edges = [2**power + side for power in range(size.bit_length(), 4, -1) for side in (0, -1)]
    ranked = [size - 1, 0, 1, 2, size - 2, *edges, *np.random.RandomState(0).permutation(size)]
    chosen = dict.fromkeys(index for index in ranked[: 2 * count + 80] if 0 <= index < size)
    return np.sort(list(chosen)[:count])


def take(array: np.ndarray, letters: str, sample: Sample) -> np.ndarray:
    for axis, letter in enumerate(letters):
        if letter in sample:
            array = array.take(sample[letter], axis)
    return array


def spread(
    part: np.ndarray, letters: str, sample: Sample, shape: Sequence[int], fill: float
) -> np.ndarray:
    """The opposite of `take`, with `fill` outside the sample."""
    if not sample.keys() & set(letters):
        return part
    whole = np.full(shape, fill, part.dtype)
    indices: Any = (sample.get(a, np.arange(n)) for a, n in zip(letters, shape, strict=True))
    whole[np.ix_(*indices)] = part
    return whole


def zero_outside(array: np.ndarray, letters: str, sample: Sample) -> np.ndarray:
    return spread(take(array, letters, sample), letters, sample, array.shape, 0)
