"""Which keys the queries of one sequence see: the one reading of the paged restrictions."""

import numpy as np

from ...core.call import Call
from ..attention.options import applied, effect
from .layout import Sequence


def visible_and_added(
    call: Call, s: Sequence, chosen: np.ndarray | slice = slice(None)
) -> tuple[np.ndarray, np.ndarray | None]:
    """For its chosen queries, booleans [N or 1, queries, keys], and what is added to the logits."""
    arrays, options, rows = call.arrays, call.options, s.rows[chosen]
    n, key = len(s.rows), np.arange(s.length)
    position = (s.positions - s.positions[:1] * call.reading.positions_from_zero)[chosen, None]

    seen = (key <= position) | (not options.get("is_causal", True))
    if "local_window_size" in options:
        seen &= position - key <= options["local_window_size"]
    if "tree_mask" in arrays:
        seen[:, s.length - n :] &= arrays["tree_mask"][rows, :n]
    if "key_indices" in arrays:
        listed = np.zeros((len(rows), s.length + 1), bool)  # The last place is for no key.
        np.put_along_axis(listed, arrays["key_indices"][rows].clip(-1, s.length), True, axis=1)
        seen &= listed[:, :-1]
    head = np.arange(arrays["query"].shape[1])[:, None, None]
    passed = list(applied(call.reading.options, {**arrays, **options}))
    seen, added = effect(passed, seen[None], head, position, key)
    return seen, None if added is None else np.broadcast_to(added, (len(head), *seen.shape[1:]))
