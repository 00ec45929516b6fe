"""Which rows of an attention call belong to which sequence: an example, or some packed rows."""

from dataclasses import replace

import numpy as np

from ...core.call import Arrays, Call
from ...core.sequences import Sequences
from .packing import LONGEST

_EXAMPLES = Sequences.along("B")
_STARTS = {"T": "query_starts", "S": "key_value_starts"}


def _owners(call: Call) -> Arrays:
    if "query_starts" not in call.arrays:
        return _EXAMPLES.owners(call)
    rows = {}
    for letter, array in (("T", "query"), ("S", "key")):
        starts, row = call.arrays[_STARTS[letter]], np.arange(len(call.arrays[array]))
        rows[letter] = np.where(row < starts[-1], np.searchsorted(starts, row, "right") - 1, -1)
    return {
        name: rows[letters[0]].reshape(-1, *[1] * (len(letters) - 1))
        for name in (*call.arrays, *call.results)
        if (letters := call.axes[name])[:1] in rows
    }


def _alone(call: Call) -> tuple[int, Call]:
    """A packed one moves to the front, and the other rows become padding."""
    if "query_starts" not in call.arrays:
        return _EXAMPLES.alone(call)
    lengths = {letter: np.diff(call.arrays[name]) for letter, name in _STARTS.items()}
    # Not the longest, since a kernel may choose its tiles by the longest of a batch.
    number = int(np.argsort(lengths["T"] * lengths["S"], kind="stable")[-2])

    def moved(arrays: Arrays) -> Arrays:
        return {
            name: np.roll(x, -call.arrays[starts][number], 0) if starts else x
            for name, x in arrays.items()
            for starts in [_STARTS.get(call.axes[name][:1])]
        }

    one = replace(call, arrays=moved(call.arrays), cotangents=moved(call.cotangents))
    for letter, name in _STARTS.items():
        length = int(lengths[letter][number])
        one = one.with_arrays(**{name: np.array([0, length], np.int32)})
        one = one.with_options(**{LONGEST[letter]: length})
    return number, one


SEQUENCES = Sequences(_owners, _alone)
