"""Bounds for a recurrence, from running its oracle with rounding errors of the right size.

Errors travel through the steps, where they may fade or pile up, so no formula per element fits.
Instead the oracle is run many times with every intermediate value disturbed by one roundoff, and
the spread of those trials is the unit of the bound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.call import Arrays, Expected
from ..core.precision import FLOAT32, SAFETY, Precision

TRIALS = 32  # Enough that a spread is under half its true value about once in 400,000.
FUNCTION_ERROR = 3.0  # XLA's float32 tanh and exp are approximations, a few roundoffs off.


@dataclass(frozen=True)
class Rounding:
    """Adds an error in proportion to `size`, which is the value's own unless it is given."""

    disturb: Callable[[np.ndarray, Any], np.ndarray] | None = None
    accumulator: float = 0.0
    """A float32 rounding, as a share of the one that `disturb` makes."""

    def __call__(self, x: np.ndarray, size: Any = None) -> np.ndarray:
        return x if self.disturb is None else self.disturb(x, x if size is None else size)

    def dot(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """A sum's error goes with its terms, even where they cancel."""
        product = a @ b
        if self.disturb is None:
            return product
        squares = a**2 @ b**2 + product**2
        return self(product, np.sqrt(squares * (1 + self.drift(a.shape[-1]) ** 2)))

    def drift(self, terms: int) -> float:
        """Of a float32 sum in any order. Equal terms all round it the same way, by up to half a
        roundoff of the total each, and a bound is over four times a disturbance's size."""
        return terms * self.accumulator / 8

    def summed(self, inputs: Sequence[np.ndarray], dzs: Sequence[np.ndarray]) -> np.ndarray:
        """A weight's gradient: each step's `input.T @ dz`, added up with a rounding each time.

        All examples and steps may be added one by one, in float32. The gradient is as large as the
        weight in every trial, so all those roundings are made as one.
        """
        left, right = (np.concatenate(np.broadcast_arrays(*x), axis=-2) for x in (inputs, dzs))
        total = left.swapaxes(-1, -2) @ right
        if self.disturb is None:
            return total
        running = squares = terms = np.zeros(total.shape[-2:])
        for step in zip(inputs, dzs, strict=True):
            a, dz = (x.reshape(-1, *x.shape[-2:])[0] for x in step)  # Any trial gives the size.
            running = running + (product := a.T @ dz)
            terms, squares = terms + a.T**2 @ dz**2, squares + product**2 + running**2
        drift = self.drift(left.shape[-2]) ** 2 * (terms + running**2)
        return self(total, np.sqrt(terms + squares + drift))


EXACT = Rounding()


def roundoff_of(precision: Precision) -> float:
    """Of one step of a recurrence, which stores its values and takes functions of them."""
    return max(precision.storage, FUNCTION_ERROR * FLOAT32)


def bounded_by_trials(
    solve: Callable[[Rounding], Arrays], precision: Precision
) -> dict[str, Expected]:
    """`solve(r)` passes each value that a kernel would round through `r`, and gives its answers.

    Those values are matrices. The trials run at once, along a first axis that `r` adds to them.
    """
    roundoff = roundoff_of(precision)
    stream = np.random.RandomState(0)

    def disturb(x: np.ndarray, size: Any) -> np.ndarray:
        shape = x.shape if x.ndim > 2 else (TRIALS, *x.shape)
        # Uniform, as a rounding error is.
        return x + stream.uniform(-1, 1, shape) * (roundoff * abs(size) + precision.underflow)

    trials, expected = solve(Rounding(disturb, FLOAT32 / roundoff)), {}
    for name, exact in solve(EXACT).items():
        spread = np.sqrt(((trials[name] - exact) ** 2).reshape(-1, *exact.shape).mean(0))
        bound = SAFETY * (spread + roundoff * abs(exact) / 2) + FLOAT32 * abs(exact).max()
        expected[name] = Expected(exact, bound + precision.underflow)
    return expected
