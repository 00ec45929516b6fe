"""How far a correct LSTM may be from the oracle, element by element.

Errors travel through the recurrence, where they may fade or pile up, so no formula per element
fits. Instead the oracle is run many times with every intermediate value disturbed by one roundoff,
and the spread of those trials is the unit of the bound.
"""

from typing import Any

import numpy as np

from ...core.operator import Call, Expected
from ...core.precision import FLOAT32, SAFETY, Precision
from .oracle import Rounding, solve, valid_steps

TRIALS = 32  # Enough that a spread is under half its true value about once in 400,000.
FUNCTION_ERROR = 3.0  # XLA's float32 tanh and exp are approximations, a few roundoffs off.


def bounded_answers(call: Call, precision: Precision) -> dict[str, Expected]:
    if call.sample:
        # Outside the sample a result need only be finite, unless it may be a padded step's.
        padded = call.arrays.keys() & {"seq_lengths", "mask"}
        return {
            name: call.whole(name, part, np.nan if padded and name == "y" else np.inf)
            for name, part in bounded_answers(call.sampled(), precision).items()
        }

    want = solve(call.arrays, call.options, call.cotangents)
    roundoff = max(precision.storage, FUNCTION_ERROR * FLOAT32)
    stream = np.random.RandomState(0)

    def disturb(x: np.ndarray, size: Any) -> np.ndarray:
        # Uniform, as a rounding error is. Each step's arrays are matrices, so a third axis is ours.
        shape = x.shape if x.ndim > 2 else (TRIALS, *x.shape)
        return x + stream.uniform(-1, 1, shape) * (roundoff * abs(size) + precision.underflow)

    rounding = Rounding(disturb, FLOAT32 / roundoff)
    trials = solve(call.arrays, call.options, call.cotangents, rounding)
    expected = {}
    for name, exact in want.items():
        spread = np.sqrt(((trials[name] - exact) ** 2).reshape(-1, *exact.shape).mean(0))
        bound = SAFETY * (spread + roundoff * abs(exact) / 2) + FLOAT32 * abs(exact).max()
        if name == "y":
            bound = np.where(valid_steps(call.arrays, *exact.shape[:2])[..., None], bound, np.nan)
        expected[name] = Expected(exact, bound + precision.underflow)
    return expected
