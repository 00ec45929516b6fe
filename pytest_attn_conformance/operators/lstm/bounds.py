"""How far a correct LSTM may be from the oracle, element by element."""

from functools import partial

import numpy as np

from ...core.call import Call, Expected
from ...core.precision import Precision
from ..rounding import bounded_by_trials
from .oracle import solve, valid_steps


def bounded_answers(call: Call, precision: Precision) -> dict[str, Expected]:
    if call.sample:
        # Outside the sample a result need only be finite, unless it may be a padded step's.
        padded = call.arrays.keys() & {"seq_lengths", "mask"}
        return {
            name: call.whole(name, part, np.nan if padded and name == "y" else np.inf)
            for name, part in bounded_answers(call.sampled(), precision).items()
        }

    solved = partial(solve, call.arrays, call.options, call.cotangents)
    expected = bounded_by_trials(solved, precision)
    bound = expected["y"].bound
    bound[~valid_steps(call.arrays, *bound.shape[:2])] = np.nan
    return expected
