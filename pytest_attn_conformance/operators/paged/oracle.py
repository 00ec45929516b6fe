"""The paged contract in float64: the write, then attention's oracle on each sequence's keys."""

import numpy as np

from ...core.call import Arrays, Call, Expected
from ...core.operator import Oracle
from ...core.precision import Precision
from ..attention.bounds import bounded_answers
from ..attention.bounds import quick_answers as quick_dense
from ..attention.calls import shift
from ..attention.reading import ADDED, SHIFT, Reading
from . import layout, quantising
from .visibility import visible_and_added

EXACT = 1e-30
_OF_THE_LOGITS = {"scale", "logit_softcap", "return_residual"}


def answers(
    call: Call, precision: Precision, dense: Oracle = bounded_answers
) -> dict[str, Expected]:
    cache, arrays = after_the_write(call), call.arrays
    expected = {
        name: Expected(np.zeros(shape), np.full(shape, np.nan))
        for name, (shape, _) in call.results.items()
        if name in ("output", "residual")
    }
    read = arrays if call.reading.reads_before_writing else cache
    for s in (s for s in layout.of_call(arrays) if len(s.rows)):
        expected["output"].bound[s.rows] = np.inf  # Outside the sample, it need only be finite.
        chosen = np.isin(s.rows, call.sample.get("Q", s.rows))
        chosen[:1] = chosen[-1:] = True
        seen, added = visible_and_added(call, s, chosen)
        keys, rows = np.flatnonzero(seen.any((0, 1))) if seen.any() else [0], s.rows[chosen]
        logits = {"mask": seen[..., keys]} | ({} if added is None else {ADDED: added[..., keys]})
        for name, part in attend(call, read, rows, s.slots[keys], logits, precision, dense).items():
            expected[name].want[rows], expected[name].bound[rows] = part.want, part.bound

    for name in (name for name in call.results if name.endswith("_pages")):
        want = cache[name].astype("f8" if cache[name].dtype == np.float64 else "f4")
        bound = np.where(np.isfinite(want), np.float32(EXACT), np.nan)
        if "scratch-page" in call.reading.loose:
            bound[0] = np.nan
        expected[name] = Expected(want, bound)
    return expected


def quick_answers(call: Call, precision: Precision) -> dict[str, Expected]:
    return answers(call, precision, quick_dense)


def after_the_write(call: Call) -> Arrays:
    """The call's arrays, with the pages that it must return."""
    arrays = dict(call.arrays)
    for name in layout.stored(arrays) if "new_key" in arrays else ():
        slots, pages = layout.written_slots(arrays), arrays[f"{name}_pages"].copy()
        rows = arrays[f"new_{name}"][: len(slots)]
        if f"{name}_scale" in arrays:
            rows = quantising.nearest(quantising.quotients(arrays, name, slots), pages.dtype)
        layout.by_slot(pages)[slots] = call.reading.stored.get(name, rows)
        arrays[f"{name}_pages"] = pages
    return arrays


def attend(
    call: Call,
    cache: Arrays,
    rows: np.ndarray,
    slots: np.ndarray,
    logits: Arrays,
    precision: Precision,
    dense: Oracle = bounded_answers,
) -> dict[str, Expected]:
    """The results of these query rows over these slots. `logits` has the "mask" and what is
    ADDED, which broadcast to [N,rows,slots]."""
    arrays = {"query": call.arrays["query"][rows], **logits}
    for name in layout.stored(cache):
        stored = layout.by_slot(cache[f"{name}_pages"])[slots].astype(np.float64)
        arrays[name] = stored * layout.scales_at(cache, name, slots)
    arrays.setdefault("value", arrays["key"][..., : call.results["output"][0][-1]])
    arrays |= {"sinks": call.arrays["sinks"]} if "sinks" in call.arrays else {}
    if "alibi_slopes" in call.arrays:
        arrays[SHIFT] = shift(call.arrays["alibi_slopes"], call.arrays["key_lengths"].max())
    options = {name: call.options[name] for name in call.options.keys() & _OF_THE_LOGITS}
    # A key times its scale may be rounded, which moves a logit as rounding that would.
    loose = (*call.reading.loose, *["logits"] * ("key_scale" in cache))
    strict = ["empty-rows"] * ("key_indices" in call.arrays)
    reading = Reading(strict=strict, loose=loose, only_finite=call.reading.only_finite)
    return dense(Call(arrays, options, {}, {}, {}, reading), precision)
