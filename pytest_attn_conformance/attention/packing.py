"""The packed layout: one unbatched call whose rows are shared among several sequences.

T and S count all rows, and C the starts, of which there is one more than sequences. The longest
sequence follows from these, so that every way of sharing the other rows fits one program.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..contract.draws import Draws
from ..contract.operator import Arrays, Call, Expected, Sizes
from ..planning.axes import Case
from .axes import PACKINGS

SEQUENCES = 5
SHOWN = 12
MEANINGLESS = "unbatched|sharded-batch|sharded-sequence"
INPUTS = {
    **dict.fromkeys(("zero-length", "block-lengths", *PACKINGS), "batched"),
    "nan-padding": "batched",
    "keyless-sequence": "batched+wide",
}
LIKE = {"keyless-sequence": "tall"}  # It has a sequence with more queries than keys.

# The other sequences' shares of the rows that the longest leaves. The last share is padding.
ORDINARY = ((5, 0, 2, 1), 1.5)
SHARES = {
    "zero-length": ((0, 4, 0, 0), 2),
    "unpadded": ((1, 0, 5, 3), 0),
    "longest-first": ((1, 2, 3, 0), 0.5),
    "longest-last": ((0, 1, 2, 4), 0),
    "equal-sequences": ((1, 1, 1, 1), 0.2),
    "one-token-sequences": ((0, 0, 0, 0), 1),
}


def packed_sizes(case: Case, dense: Sizes, multiple: int, given: bool) -> dict[str, int]:
    """A shape's T and S become those of the longest sequence. A user's own count all rows."""
    if given or case.has("batch-of-one"):
        return {**dense, "B": 1, "C": dense["B"] + 1}
    others = max(dense["B"], SEQUENCES) - 1

    def rows(longest: int) -> int:
        count = -(-3 * longest // 2) + others
        return -(-count // multiple) * multiple if longest > 1 else count

    return {**dense, "B": 1, "C": others + 2, "T": rows(dense["T"]), "S": rows(dense["S"])}


def longest(size: Sizes) -> dict[str, int]:
    others = size["C"] - 2
    T, S = (max((size[a] - others) * 2 // 3, 1) if others else size[a] for a in "TS")
    return {"max_query_length": T, "max_key_value_length": S}


def starts(case: Case, size: Sizes, draws: Draws) -> dict[str, np.ndarray]:
    """In every sequence, queries and keys compare as they do in the case's shape."""
    (T, S), turn = longest(size).values(), draws.position("query_starts")
    queries = _lengths(case, size["T"], T, size["C"] - 2)
    keys = _lengths(case, size["S"], S, size["C"] - 2)
    if size["T"] < size["S"]:
        queries = np.minimum(queries, keys)
    if size["T"] > size["S"]:
        keys = np.minimum(queries, keys)
    if case.has("keyless-sequence"):
        keys[0] = 0
    if case.has("zero-length") and size["T"] != size["S"] and size["C"] > 3:
        # Empty on one side only: the shorter one.
        more = keys if size["T"] < size["S"] else queries
        more[-2] = min(max(size["T"], size["S"]) - more.sum() + more[-2], max(T, S))
    return {
        name: np.cumsum([[0, *np.roll(lengths, turn)]], axis=1, dtype=np.int32)
        for name, lengths in (("query_starts", queries), ("key_value_starts", keys))
    }


def _lengths(case: Case, rows: int, most: int, others: int) -> np.ndarray:
    pattern, padding = SHARES.get(case["data"], ORDINARY)
    shares, left = np.resize(pattern, others), rows - most
    least = (shares > 0) if case.has("zero-length") else np.ones(others, int)
    least = least * (np.cumsum(least) <= left)
    spare = (left - least.sum()) * np.cumsum(shares) // max(shares.sum() + padding, 1)
    lengths = np.minimum(least + np.diff(spare, prepend=0).astype(int), most)
    if case.has("block-lengths"):
        # Each a power of two, or one more, so that starts fall on a block's edge and beside it.
        powers = 2 ** np.log2(np.maximum(lengths, 1)).astype(int)
        lengths = np.minimum(powers + np.arange(others) % 2, lengths)
    place = {"longest-first": 0, "longest-last": others}.get(case["data"], min(others, 1))
    return np.insert(lengths, place, most)


def without_padding(call: Call, expected: dict[str, Expected]) -> dict[str, Expected]:
    """Nothing is asked of the rows past the last start, nor of their gradients."""
    for name, wanted in expected.items():
        if name != "dsinks":
            side = "key_value" if name in ("dkey", "dvalue") else "query"
            wanted.bound[call.arrays[f"{side}_starts"][-1] :] = np.nan
    return expected


def describe(call: Call, results: Arrays, wrong: Arrays) -> list[str]:
    def listed(name: str) -> str:
        values = call.arrays[name]
        return ", ".join(map(str, values[:SHOWN])) + ", ..." * (len(values) > SHOWN)

    return [
        f"query_starts: {listed('query_starts')}; key_value_starts: {listed('key_value_starts')}"
    ]


def misreadings(call: Call) -> Iterator[tuple[str, Call]]:
    arrays = call.arrays
    one = {name: arrays[name][[0, -1]] for name in ("query_starts", "key_value_starts")}
    yield "all rows are one sequence", replace(call, arrays={**arrays, **one})
    if {**call.reading, **call.options}["causal_alignment"] == "top-left":
        moved = {**call.options, "causal_alignment": "bottom-right"}
        yield "each sequence is aligned bottom-right", replace(call, options=moved)
