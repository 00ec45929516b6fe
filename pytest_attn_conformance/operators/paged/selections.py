"""Tree masks and key indices, as engines send them."""

import numpy as np

from ...planning.axes import Case
from ..attention.inputs import BLOCK
from .axes import INDICES, TREES
from .scheduler import Batch

SHARES = (0.6, 1.0, 0.3)
"""Of the keys that a row could see, in turn. A short context is taken whole."""


def tree_mask(case: Case, batch: Batch, Q: int, stream: np.random.RandomState) -> np.ndarray:
    """A token sees itself and its ancestors, which come before it. The shapes take turns."""
    W = TREES[case["tree_mask"]]
    node = np.arange(W)
    parents = [
        (node * stream.uniform(size=W) ** 0.5).astype(int),  # It is cut from a beam search.
        (node - 1) // 2,  # Binary, a level at a time.
        node - 3,  # Three chains with no common root.
        0 * node,  # A root and its children.
        node - 1,  # A chain.
    ]
    parents[0][2:3] = 0  # Never a chain.
    trees = list(map(_ancestors, parents[:1] if case.has("tree_mask-shared") else parents))
    mask, start, turn = np.zeros((Q, W), bool), 0, 0
    for n in batch.queries:
        mask[start : start + n] = trees[turn % len(trees)][:n]
        start, turn = start + n, turn + (n > 1)
    return mask


def _ancestors(parents: np.ndarray) -> np.ndarray:
    seen = np.eye(len(parents), dtype=bool)
    for node in np.flatnonzero(parents >= 0):
        seen[node] |= seen[parents[node]]
    return seen


def key_indices(case: Case, batch: Batch, Q: int, stream: np.random.RandomState) -> np.ndarray:
    """In no order, and none of a key that lies ahead in a causal call."""
    width, first = INDICES[case["key_indices"]], stream.randint(12)
    indices = np.full((Q, width), -1, np.int32)
    # Beside another restriction a row keeps its own key, or it might be left with none.
    keeps_own = case.has("window|attention_chunk|tree_mask")
    rows = ((n, p) for n, c in zip(batch.lengths, batch.cached, strict=True) for p in range(c, n))
    for row, (length, position) in enumerate(rows):
        if case.has("key_indices-empty") and row % 3 == (Q > 1):
            continue
        turn, there = first + row, length if case.has("not-causal") else position + 1
        count = min(int(np.ceil(there * SHARES[turn % 3])), width)
        has_holes = case.has("key_indices-holes")
        places = _with_holes(turn, count, width, stream) if has_holes else np.arange(count)
        chosen = stream.permutation(there)[: len(places)]
        if keeps_own and position not in chosen:
            chosen[stream.randint(len(chosen))] = position
        indices[row, places] = chosen
    return indices


def _with_holes(turn: int, count: int, width: int, stream: np.random.RandomState) -> np.ndarray:
    """The places that hold a key: after whole tiles of -1, anywhere, around them, or first."""
    fewer = min(count, width - min(BLOCK, width // 2))
    return [
        np.arange(width - fewer, width),
        stream.permutation(width)[:fewer],
        np.arange(-(fewer // 2), fewer - fewer // 2) % width,
        np.arange(count),
    ][turn % 4]
