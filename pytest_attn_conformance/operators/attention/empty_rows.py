"""Names the fault of a function that is wrong only where a query sees no key."""

import numpy as np

from ...core.call import Arrays, Call
from ...core.sampling import some
from .calls import batched
from .visibility import padded_rows, visible

MOST_ROWS = 256


def fault(call: Call, results: Arrays, wrong: Arrays) -> str | None:
    """Many options can empty a row, and this makes them one cause."""
    arrays = batched(call)[0]
    if (name := first_wrong(wrong)) is None:
        return None
    B, T, N, _ = arrays["query"].shape
    bad = np.asarray(wrong[name].reshape(B, T, N, -1).any(-1))
    rows = np.unique(np.nonzero(bad)[1])
    rows = rows[some(len(rows), MOST_ROWS)] if len(rows) > MOST_ROWS else rows
    seen = visible(arrays, call.reading.aligned(call.options), rows)
    if "bias" in arrays:
        hides = np.isneginf(arrays["bias"].astype(np.float32))
        seen = seen & ~np.broadcast_to(hides, (B, N, T, seen.shape[3]))[:, :, rows]
    empty = ~np.asarray(seen.any(-1)).swapaxes(1, 2) & ~padded_rows(arrays)[:, rows]
    if (bad[:, rows] & ~empty).any():
        return None
    return named(name, results[name][wrong[name]])


def first_wrong(wrong: Arrays) -> str | None:
    return next((n for n in ("output", "residual") if n in wrong and wrong[n].any()), None)


def named(result: str, wrong_values: np.ndarray) -> str:
    if result == "residual":
        return "the residual of a row that sees no key would spoil a merge of partial results"
    finite = np.isfinite(wrong_values.astype(np.float32)).all()
    return f"a row that sees no key is not {'zero' if finite else 'finite'}"
