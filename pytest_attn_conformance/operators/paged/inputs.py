"""The arrays of a paged case: tokens drawn as for dense attention, and laid into a cache."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.call import Arrays, Call, Sizes
from ...core.draws import Draws, rounded
from ...planning.axes import Case
from ..attention import inputs as dense
from . import allocator, layout, quantising, scheduler
from .axes import LAYOUTS, WINDOWS
from .declaration import QUANTISED, PagedDeclaration
from .reading import Reading

LARGER_VALUES = 3.0  # So that their scale is not the keys'.

AXES = {
    "query": "QNH",
    "output": "QNH",
    "residual": "QN",
    "key_pages": "PLKH",
    "value_pages": "PLKH",
    "page_table": "BM",
    "query_starts": "C",
    "key_lengths": "B",
    "sinks": "N",
    "new_key": "QKH",
    "new_value": "QKH",
}
SCALE_AXES = {"scales-head": "K", "scales-token": "PLK"}


def call(case: Case, declaration: PagedDeclaration, draws: Draws) -> Call:
    size = draws.sizes
    B, Q, M, L, N, K, H = (size[letter] for letter in "BQMLNKH")
    options = dense.options_of(case)
    if case.has("window"):
        options["local_window_size"] = WINDOWS[case["window"]]

    name = _layout_of(case)
    stream, scratch = draws.structure(name), "scratch-page" in declaration.loose
    window = options.get("local_window_size", 0)
    batches = scheduler.batches(name, size, window, stream)
    if case.has("cuda-graph") and draws.index:
        # The same sequences in another order, since a graph holds their longest as a number.
        same = scheduler.batches(name, size, window, replace(draws, index=0).structure(name))
        batches = [scheduler.Batch(np.roll(b.queries, 1), np.roll(b.lengths, 1)) for b in same]
    table = allocator.page_table(name, size, batches[-1], scratch, stream)

    shapes = {"query": (1, Q, N, H), "key": (B, M * L, K, H), "value": (B, M * L, K, H)}
    scale = options.get("scale", H**-0.5)
    tokens = dense.operands(case, shapes, scale, draws, "logits" in declaration.loose_in(case))
    if not case.has("plain-cache"):
        tokens["value"] = rounded(LARGER_VALUES * tokens["value"].astype("f4"), case["dtype"])

    first, *later = (_step(case, batch, tokens, turn) for turn, batch in enumerate(batches))
    arrays = {**first, "page_table": table}
    for operand in ("key", "value"):
        arrays |= _cache(case, declaration, operand, tokens[operand], arrays, size, draws)
    if case.has("scales-static"):  # An option is passed in place of the array of its name.
        options |= {name: float(arrays[name]) for name in ("key_scale", "value_scale")}
    if case.has("sinks"):
        arrays["sinks"] = rounded(1.0 + draws.normal("sinks", (N,)), case["dtype"])

    results: dict[str, Any] = {"output": ((Q, N, H), (case["dtype"],))}
    if case.has("residual"):
        results["residual"] = ((Q, N), tuple(dict.fromkeys([case["dtype"], "float32"])))
    for pages in ("key_pages", "value_pages") if case.has("write") else ():
        results[pages] = (arrays[pages].shape, (arrays[pages].dtype.name,))
    axes = AXES | dict.fromkeys(("key_scale", "value_scale"), SCALE_AXES.get(case["scales"], ""))
    huge, step = case["data"] in dense.HUGE, 1 if later else 0
    reading = Reading(declaration.loose_in(case), huge, step=step, later=later)
    return Call(arrays, options, {}, results, axes, reading, sample=draws.sample)


def next_call(call: Call, results: Arrays) -> Call | None:
    """A generation's next step gets the cache that this one returned."""
    if not call.reading.later:
        return None
    step, *later = call.reading.later
    cache = {name: results[name] for name in ("key_pages", "value_pages")}
    return call.with_arrays(**step, **cache).with_reading(later=later, step=call.reading.step + 1)


def _layout_of(case: Case) -> str:
    """An input that is about numbers keeps the ordinary layout."""
    name = {"nan-padding-short": "short-beside-long"}.get(case["data"], case["data"])
    return name if name in (*LAYOUTS, "generation") else "ordinary"


def _step(case: Case, batch: scheduler.Batch, tokens: Arrays, turn: int) -> dict[str, np.ndarray]:
    """The arrays that change from one step of a generation to the next."""
    starts = np.cumsum([0, *batch.queries], dtype=np.int32)
    real, query = starts[-1], np.roll(tokens["query"][0], turn, axis=0)
    query[real:] = dense.as_padding(query[real:])
    arrays = {"query": query, "query_starts": starts, "key_lengths": batch.lengths.astype("i4")}
    sequence = np.repeat(np.arange(len(batch.queries)), batch.queries)
    position = np.arange(real) - starts[sequence] + batch.cached[sequence]
    for name in ("key", "value") if case.has("write") else ():
        padding = np.resize(tokens[name][0], (len(query) - real, *tokens[name].shape[2:]))
        rows = [tokens[name][sequence, position], dense.as_padding(padding)]
        arrays[f"new_{name}"] = np.concatenate(rows)
    return arrays


def _cache(
    case: Case,
    declaration: PagedDeclaration,
    name: str,
    tokens: np.ndarray,
    arrays: Arrays,
    size: Sizes,
    draws: Draws,
) -> dict[str, np.ndarray]:
    """The pages of the "key" or "value", and their scale. Unused slots hold rubbish."""
    P, L, K, H = (size[letter] for letter in "PLKH")
    nan, window = case.has("nan-padding"), WINDOWS.get(case["window"])
    freed = nan and "nan-padding" in declaration.strict  # The slots before the window.
    slots = np.resize(dense.as_padding(tokens[0]), (P * L, K, H))
    needed, filled = np.zeros((2, P * L), bool)
    for s in layout.sequences(arrays, L):
        cached = s.length - len(s.rows)
        first = max(cached - window, 0) if freed and window is not None else 0
        end = cached if case.has("write") else s.length
        slots[s.slots[first:end]] = tokens[s.index, first:end]
        needed[s.slots[first : s.length]], filled[s.slots[first:end]] = True, True

    found = {}
    if case["cache"] in QUANTISED:
        dtype = np.dtype(QUANTISED[case["cache"]])
        found[f"{name}_scale"] = scale = quantising.scale_for(
            case, name, tokens, dtype, size, draws
        )
        scales = layout.scales_at(found, name, np.arange(P * L)).astype(np.float32)
        slots = quantising.nearest(slots.astype(np.float32) / scales, dtype)
        if nan and scale.ndim == 3:
            layout.by_slot(scale)[~needed] = np.nan
    if nan and slots.dtype.kind != "i":
        slots[~filled] = np.nan
    return {f"{name}_pages": slots.reshape(P, L, K, H), **found}
