"""One attention call in other forms: with a batch, with a single mask, or cut to its sample."""

from dataclasses import replace

import numpy as np

from ...core.call import Arrays, Call
from ...core.sampling import take
from .visibility import RESTRICTIONS, visible


def batched(call: Call) -> tuple[Arrays, np.ndarray]:
    """The arrays and the cotangent, with a batch of one if the call has none."""
    arrays = {n: a[None] if lacks_batch(call, n) else a for n, a in call.arrays.items()}
    cotangent = call.cotangents.get("output", call.arrays["query"])  # Unused if it has none.
    return arrays, cotangent[None] if lacks_batch(call, "output") else cotangent


def lacks_batch(call: Call, name: str) -> bool:
    broadcasts = name in ("bias", "dbias", "mask", "sinks", "dsinks", "dropout_rng")
    return call.arrays["query"].ndim == 3 and not broadcasts


def with_only_mask(call: Call, mask: np.ndarray) -> Call:
    """The call with this mask [B,N,T,S] in place of its restrictions."""
    arrays = {name: x for name, x in call.arrays.items() if name not in RESTRICTIONS}
    options = {name: x for name, x in call.options.items() if name not in RESTRICTIONS}
    return replace(
        call, arrays=arrays | {"mask": mask}, options=options, axes={**call.axes, "mask": "BNTS"}
    )


def sampled(call: Call) -> Call:
    """The smaller call that holds only the sample. Its queries have moved, so it needs a mask."""
    if not call.sample:
        return call
    rows = call.sample.get("T")
    seen = visible(batched(call)[0], call.reading.aligned(call.options), rows)
    part = with_only_mask(call.sampled(), take(seen, "BN", call.sample))
    if rows is None or "query_seq_lengths" not in part.arrays:
        return part
    lengths = np.searchsorted(rows, part.arrays["query_seq_lengths"])
    return replace(part, arrays={**part.arrays, "query_seq_lengths": lengths})
