"""Which keys each query sees: the one reading of the contract's restrictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.call import Arrays
from .options import applied, effect
from .reading import HEADS, OWN

RESTRICTIONS = (
    *("is_causal", "local_window_size", "causal_alignment", "query_offset"),
    *("mask", "key_value_seq_lengths", "query_segment_ids", "key_value_segment_ids"),
    *("query_starts", "key_value_starts"),
)
"""The arguments that a mask can replace. The queries' lengths also say which rows are zero."""


def visible(
    arrays: Arrays, options: Mapping[str, Any], rows: np.ndarray | None = None
) -> np.ndarray:
    """Boolean [B,N,T,S], for batched arrays. With `rows`, only those queries."""
    return visible_and_added(arrays, options, rows)[0]


def visible_and_added(
    arrays: Arrays, options: Mapping[str, Any], rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """With what options add to the logits. Where heads were taken out, HEADS has the others."""
    B, T, N, _ = arrays["query"].shape
    S = arrays["key"].shape[1]
    q_len = arrays.get("query_seq_lengths", np.full(B, T)).reshape(B, 1, 1, 1)
    kv_len = arrays.get("key_value_seq_lengths", np.full(B, S)).reshape(B, 1, 1, 1)
    chosen = slice(None) if rows is None else rows
    row, key = np.arange(T)[chosen, None], np.arange(S)[None, :]

    together: Any = True
    if "query_starts" in arrays:
        of_query, row, q_len = in_sequences(arrays["query_starts"][0], row)
        of_key, key, kv_len = in_sequences(arrays["key_value_starts"][0], key)
        together = of_query == of_key

    position = row + options.get("query_offset", 0)
    if options.get("causal_alignment") == "bottom-right":
        position = position + kv_len - q_len

    seen = together & (row < q_len) & (key < kv_len)
    if "mask" in arrays:
        mask = arrays["mask"]
        seen = seen & np.broadcast_to(mask, (*mask.shape[:-2], T, S))[..., chosen, :]
    if options.get("is_causal"):
        seen = seen & (key <= position)
    if "local_window_size" in options:
        left, right = np.broadcast_to(options["local_window_size"], 2)
        seen = seen & (position - left <= key) & (key <= position + right)
    if "query_segment_ids" in arrays:
        of_query, of_key = arrays["query_segment_ids"], arrays["key_value_segment_ids"]
        seen = seen & (of_query[:, chosen][:, None, :, None] == of_key[:, None, None, :])
    head = arrays.get(HEADS, np.arange(N))[:, None, None]
    passed = list(applied(options.get(OWN, {}), {**arrays, **options}))
    seen, added = effect(passed, seen, head, position, key)
    shape = B, N, len(row), S
    return np.broadcast_to(seen, shape), None if added is None else np.broadcast_to(added, shape)


def in_sequences(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For packed rows: each one's sequence, its place in that, and that sequence's length.

    Padding is one more sequence, of length 0.
    """
    sequence = np.searchsorted(starts, rows, side="right") - 1
    return sequence, rows - starts[sequence], np.diff(starts, append=starts[-1])[sequence]


def padded_rows(arrays: Arrays) -> np.ndarray:
    """Boolean [B,T,1]: the query rows past their length."""
    B, T = arrays["query"].shape[:2]
    lengths = arrays.get("query_seq_lengths", np.full(B, T))
    if "query_starts" in arrays:
        lengths = arrays["query_starts"][:, -1]
    return (np.arange(T) >= lengths[:, None])[:, :, None]
