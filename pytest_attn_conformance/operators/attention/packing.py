"""The packed layout: one unbatched call whose rows are shared among several sequences.

Once packed, T and S count all rows, and C the starts, of which there is one more than sequences.
The longest sequence is the same in every input, so that they all fit one program.
"""

from collections.abc import Iterator

import numpy as np

from ...core.call import Arrays, Call, Expected, Sizes
from ...core.draws import Draws
from ...planning.axes import Case
from .axes import PACKINGS

SEQUENCES = 5
SHOWN = 12
LONGEST = {"T": "max_query_length", "S": "max_key_value_length"}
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


def packed(dense: Sizes, sequences: int, multiple: int) -> dict[str, int]:
    """From sizes whose T and S are those of the longest sequence."""

    def rows(longest: int) -> int:
        """The others share half as many as the longest has, and a few more for each of them."""
        count = longest + (longest // 2 + (sequences - 1) * min(longest, 3)) * (sequences > 1)
        return -(-count // multiple) * multiple

    totals = {"B": 1, "C": sequences + 1, "T": rows(dense["T"]), "S": rows(dense["S"])}
    return {**dense, **totals, **{name: dense[letter] for letter, name in LONGEST.items()}}


def unpacked(size: Sizes) -> dict[str, int]:
    return {**size, "B": size["C"] - 1, **{letter: size[name] for letter, name in LONGEST.items()}}


def longest(size: Sizes) -> dict[str, int]:
    """The two options. Where the sizes do not say, one sequence has all rows."""
    return {name: size.get(name, size[letter]) for letter, name in LONGEST.items()}


def starts(case: Case, size: Sizes, draws: Draws) -> dict[str, np.ndarray]:
    """In every sequence, queries and keys compare as they do in the longest."""
    (T, S), others = longest(size).values(), size["C"] - 2
    queries, keys = _lengths(case, size["T"], T, others), _lengths(case, size["S"], S, others)
    if T < S:
        queries = np.minimum(queries, keys)
    if T > S:
        keys = np.minimum(queries, keys)
    if case.has("keyless-sequence"):
        keys[0] = 0
    if case.has("zero-length") and T != S and others > 2:
        # The last but one is empty on the shorter side only, if a row is free on the longer one.
        shorter, longer, rows = (queries, keys, size["S"]) if T < S else (keys, queries, size["T"])
        shorter[-2], longer[-2] = 0, max(longer[-2], min(rows - longer.sum(), 2))
    turn = draws.position("query_starts")
    return {
        name: np.cumsum([[0, *np.roll(lengths, turn)]], axis=1, dtype=np.int32)
        for name, lengths in (("query_starts", queries), ("key_value_starts", keys))
    }


def _lengths(case: Case, rows: int, most: int, others: int) -> np.ndarray:
    pattern, padding = SHARES.get(case["data"], ORDINARY)
    shares, left = np.resize(pattern, others), rows - most
    least = (shares > 0) if case.has("zero-length") else np.ones(others, int)
    spare = (left - least.sum()) * np.cumsum(shares) // max(shares.sum() + padding, 1)
    lengths = np.minimum(least + np.diff(spare, prepend=0).astype(int), most)
    if case.has("block-lengths"):
        # Each a power of two, or one more, so that starts fall on a block's edge and beside it.
        powers = 2 ** np.log2(np.maximum(lengths, 1)).astype(int)
        lengths = np.minimum(powers + np.arange(others) % 2, lengths)
    place = {"longest-first": 0, "longest-last": others}.get(case["data"], min(others, 1))
    return np.insert(lengths, place, most)


def without_padding(
    call: Call, expected: dict[str, Expected], rows: np.ndarray | None = None
) -> dict[str, Expected]:
    """The results past the last start may be anything. Gradients there reach the weights of the
    layer before, so they stay zero. `rows` are those that are expected, if not all are."""
    for name in expected.keys() & {"output", "residual"} if "query_starts" in call.arrays else ():
        end = call.arrays["query_starts"][-1]
        expected[name].bound[end if rows is None else np.searchsorted(rows, end) :] = np.nan
    return expected


def describe(call: Call, results: Arrays, wrong: Arrays) -> list[str]:
    def listed(name: str) -> str:
        values = call.arrays[name]
        return ", ".join(map(str, values[:SHOWN])) + ", ..." * (len(values) > SHOWN)

    if "query_starts" not in call.arrays:
        return []
    return [
        f"query_starts: {listed('query_starts')}; key_value_starts: {listed('key_value_starts')}"
    ]


def misreadings(call: Call) -> Iterator[tuple[str, Call]]:
    arrays = call.arrays
    one = {name: arrays[name][[0, -1]] for name in ("query_starts", "key_value_starts")}
    yield "all rows are one sequence", call.with_arrays(**one)
    alignment = call.reading.aligned(call.options)["causal_alignment"]
    other = "bottom-right" if alignment == "top-left" else "top-left"
    yield f"each sequence is aligned {other}", call.with_options(causal_alignment=other)
