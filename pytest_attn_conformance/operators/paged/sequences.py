"""Which rows and slots of a paged call belong to which sequence."""

import numpy as np

from ...core.call import Arrays, Call
from ...core.sequences import Sequences, cut
from . import layout


def _owners(call: Call) -> Arrays:
    (P, L), Q = call.arrays["key_pages"].shape[:2], len(call.arrays["query"])
    rows, slots = np.full(Q, -1), np.full(P * L, -1)
    for s in layout.of_call(call.arrays):
        rows[s.rows], slots[s.slots[: s.length]] = s.index, s.index
    by_letter = {"Q": rows, "P": slots.reshape(P, L)}
    return {
        name: np.expand_dims(owner, tuple(range(owner.ndim, len(call.axes[name]))))
        for name in (*call.arrays, *call.results)
        if (owner := by_letter.get(call.axes[name][:1])) is not None
    }


def _alone(call: Call) -> tuple[int, Call]:
    """Not the longest, since a kernel may split the keys by the longest of a batch."""
    running = (s for s in layout.of_call(call.arrays) if len(s.rows))
    s = sorted(running, key=lambda s: s.length)[-2:][0]
    one = cut(call, {"Q": s.rows, "B": np.array([s.index])})
    return s.index, one.with_arrays(query_starts=np.array([0, len(s.rows)], np.int32))


SEQUENCES = Sequences(_owners, _alone)
