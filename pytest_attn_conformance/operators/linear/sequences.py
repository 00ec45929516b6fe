"""Which tokens and states of a call belong to which sequence."""

import numpy as np

from ...core.call import Arrays, Call
from ...core.sequences import Sequences, cut

_EXAMPLES = Sequences.along("B")


def _owners(call: Call) -> Arrays:
    if "starts" not in call.arrays:
        return _EXAMPLES.owners(call)
    owner = np.repeat(np.arange(len(lengths := np.diff(call.arrays["starts"]))), lengths)
    tokens = {name: owner[t] for name, t in Sequences.along("T").owners(call).items()}
    return {**tokens, **Sequences.along("S").owners(call)}


def _alone(call: Call) -> tuple[int, Call]:
    if "starts" not in call.arrays:
        return _EXAMPLES.alone(call)
    rows = np.arange(*call.arrays["starts"][1:3])
    one = cut(call, {"T": rows, "S": np.array([1])})
    return 1, one.with_arrays(starts=np.array([0, len(rows)], np.int32))


SEQUENCES = Sequences(_owners, _alone)
