"""One attention call in other forms: with a batch, with a single mask, or as the oracle wants."""

from dataclasses import replace

import numpy as np

from ...core.call import Arrays, Call
from .options import BUILT_IN
from .reading import ADDED, HEADS, SHIFT
from .visibility import RESTRICTIONS, visible_and_added

_WITHOUT_BATCH = (
    *("bias", "dbias", "mask", "sinks", "dsinks", "dropout_rng"),
    *("alibi_slopes", HEADS, ADDED, SHIFT),
)


def batched(call: Call) -> tuple[Arrays, np.ndarray]:
    """The arrays and the cotangent, with a batch of one if the call has none."""
    arrays = {n: a[None] if lacks_batch(call, n) else a for n, a in call.arrays.items()}
    cotangent = call.cotangents.get("output", call.arrays["query"])  # Unused if it has none.
    return arrays, cotangent[None] if lacks_batch(call, "output") else cotangent


def lacks_batch(call: Call, name: str) -> bool:
    return call.arrays["query"].ndim == 3 and name not in _WITHOUT_BATCH


def with_head_numbers(call: Call) -> Call:
    """So that it can be cut along its heads, which options look up by their number."""
    heads = call.arrays.get(HEADS, np.arange(call.arrays["query"].shape[-2]))
    axes = {**call.axes, HEADS: "N", "alibi_slopes": ""}
    return replace(call.with_arrays(**{HEADS: heads}), axes=axes)


def plain(call: Call) -> Call:
    """As the oracle takes it: only the sample, and no option that goes by head and position.

    A mask takes the place of the restrictions, and the array ADDED that of those options' biases.
    """
    by_position = BUILT_IN.keys() | call.reading.options.keys()
    if not (call.sample or by_position & {*call.arrays, *call.options}):
        return call
    others, rows = {a: x for a, x in call.sample.items() if a != "T"}, call.sample.get("T")
    cut = replace(with_head_numbers(call), sample=others).sampled()
    seen, added = visible_and_added(batched(cut)[0], call.reading.aligned(call.options), rows)
    part = replace(cut, sample={} if rows is None else {"T": rows}).sampled()
    gone = {*RESTRICTIONS, *by_position}
    arrays = {name: x for name, x in part.arrays.items() if name not in gone} | {"mask": seen}
    if added is not None:
        arrays[ADDED] = added
    if "alibi_slopes" in part.arrays:
        arrays[SHIFT] = shift(part.arrays["alibi_slopes"][arrays[HEADS]], seen.shape[-1])
    if rows is not None and "query_seq_lengths" in arrays:
        arrays["query_seq_lengths"] = np.searchsorted(rows, arrays["query_seq_lengths"])
    options = {name: x for name, x in call.options.items() if name not in gone}
    return replace(part, arrays=arrays, options=options, axes={**part.axes, "mask": "BNTS"})


def with_only_mask(call: Call, mask: np.ndarray) -> Call:
    """A whole call with this mask [B,N,T,S] in place of its restrictions."""
    call = plain(call)
    arrays = {name: x for name, x in call.arrays.items() if name not in RESTRICTIONS}
    options = {name: x for name, x in call.options.items() if name not in RESTRICTIONS}
    return replace(call, arrays=arrays | {"mask": mask}, options=options)


def shift(slopes: np.ndarray, keys: int) -> np.ndarray:
    """[N,1,1]. Causal kernels add slope x the key's position, which moves a row by up to this."""
    return abs(slopes.astype(np.float64))[:, None, None] * keys
