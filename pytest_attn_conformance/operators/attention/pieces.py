"""The pieces in which a user's large attention call is judged."""

from itertools import cycle, islice, product

import numpy as np

from ...core.call import Call, Sizes
from ...core.pieces import Cutting
from ...core.sampling import Sample, some
from .sizes import LEAST_ROWS, oracle_bytes


def _pieces(call: Call, size: Sizes, budget: float, letters: str) -> list[Sample]:
    """One for each example and key head. To save, first rows go, and then pairs of those."""
    G = size["N"] // size["K"]
    examples, heads = (
        np.arange(size[axis[0]]).reshape((-1, 1) if set(axis) & set(letters) else (1, -1))
        for axis in ("B", "KN")
    )
    one, T = {**size, "B": examples.shape[1], "N": heads.shape[1] * G}, size["T"]
    pairs = list(product(examples, heads))

    def too_costly() -> bool:
        return len(pairs) * oracle_bytes(one | {"T": T}) > budget

    while "T" in letters and T > LEAST_ROWS and too_costly():
        T = max(T // 2, LEAST_ROWS)
    if too_costly():  # Each example and each head is still in some piece.
        pairs = list(islice(zip(cycle(examples), cycle(heads)), max(len(examples), len(heads))))
    rows = {"T": _rows(call, size["T"], T)} if size["T"] > T else {}
    return [
        {"B": b, "K": k, "N": (k[:, None] * G + np.arange(G)).ravel(), **rows} for b, k in pairs
    ]


def _rows(call: Call, size: int, count: int) -> np.ndarray:
    """With those on both sides of some sequences' ends."""
    ends = call.arrays.get("query_starts", call.arrays.get("query_seq_lengths", np.zeros(0, int)))
    ends = np.unique(ends)
    ends = ends[some(len(ends), count)] if len(ends) else ends
    return np.union1d(some(size, count), np.r_[ends - 1, ends].clip(0, size - 1))


CUTTING = Cutting(oracle_bytes, _pieces, independent="BKN")
