"""Which tokens and states of a call belong to which sequence."""

from dataclasses import replace

import numpy as np

from ...core.call import Arrays, Call
from ...core.sequences import Sequences, with_sizes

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
    one = replace(call, sample={"T": rows, "S": np.array([1])}).sampled()
    one = one.with_arrays(starts=np.array([0, len(rows)], np.int32))
    return 1, with_sizes(one, {"T": len(rows), "S": 1})


SEQUENCES = Sequences(_owners, _alone)
