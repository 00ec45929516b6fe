"""The arrays of a paged case: tokens drawn as for dense attention, and laid into a cache."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.call import Arrays, Call, Sizes
from ...core.draws import Draws, rounded
from ...planning.axes import Case
from ..attention import inputs as dense
from . import allocator, layout, quantising, scheduler, selections
from .axes import LAYOUTS, TREES, WINDOWS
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
    "alibi_slopes": "N",
    "tree_mask": "QW",
    "key_indices": "QI",
}
WITH_VALUE_DIM = AXES | {"output": "QNV", "value_pages": "PLKV", "new_value": "QKV"}
SCALE_AXES = {"scales-head": "K", "scales-token": "PLK"}


def call(case: Case, declaration: PagedDeclaration, draws: Draws) -> Call:
    size = draws.sizes
    Q, N, V = size["Q"], size["N"], size.get("V", size["H"])
    options = dense.options_of(case, declaration)
    if case.has("window"):
        options["local_window_size"] = WINDOWS[case["window"]]

    name = _layout_of(case)
    stream = draws.structure(name)
    limits = options.get("local_window_size", 0), TREES.get(case["tree_mask"], Q)
    batches = scheduler.batches(name, size, *limits, stream)
    if case.has("cuda-graph") and draws.index:
        # The same sequences in another order, since a graph holds their longest as a number.
        same = scheduler.batches(name, size, *limits, replace(draws, index=0).structure(name))
        batches = [scheduler.Batch(np.roll(b.queries, 1), np.roll(b.lengths, 1)) for b in same]
    scratch, nan = "scratch-page" in declaration.loose, case.has("nan-padding")
    free = allocator.free_pages(size["P"], scratch, nan)
    table = allocator.page_table(name, size, batches[-1], free, stream)

    tokens = _tokens(case, declaration, options.get("scale", size["H"] ** -0.5), draws)
    first, *later = (_step(case, b, tokens, turn, stream) for turn, b in enumerate(batches))
    arrays = {**first, "page_table": table}
    for operand in list(tokens)[1:]:
        arrays |= _cache(case, declaration, operand, tokens[operand], arrays, size, draws)
    if declaration.latent:
        options |= dict.fromkeys(["value_pages", *["new_value"] * case.has("write")])
        arrays |= {"value_scale": arrays["key_scale"]} if "key_scale" in arrays else {}
    if case.has("scales-static"):  # An option is passed in place of the array of its name.
        options |= {name: float(arrays[name]) for name in ("key_scale", "value_scale")}
    if case.has("sinks"):
        arrays["sinks"] = rounded(1.0 + draws.normal("sinks", (N,)), case["dtype"])
    if case.has("alibi_slopes"):
        arrays["alibi_slopes"] = dense.slopes(N, draws)

    results: dict[str, Any] = {"output": ((Q, N, V), (case["dtype"],))}
    if case.has("residual"):
        results["residual"] = ((Q, N), tuple(dict.fromkeys([case["dtype"], "float32"])))
    for pages in (f"{name}_pages" for name in layout.stored(arrays) if case.has("write")):
        results[pages] = (arrays[pages].shape, (arrays[pages].dtype.name,))
    axes = dict.fromkeys(("key_scale", "value_scale"), SCALE_AXES.get(case["scales"], ""))
    axes |= WITH_VALUE_DIM if "V" in size else AXES
    huge, step = case["data"] in dense.HUGE, 1 if later else 0
    reading = Reading(declaration.loose_in(case), declaration.options, huge, step=step, later=later)
    return Call(arrays, options, {}, results, axes, reading, sample=draws.sample)


def next_call(call: Call, results: Arrays) -> Call | None:
    """A generation's next step gets the cache that this one returned."""
    if not call.reading.later:
        return None
    step, *later = call.reading.later
    cache = {name: x for name, x in results.items() if name.endswith("_pages")}
    return call.with_arrays(**step, **cache).with_reading(later=later, step=call.reading.step + 1)


def _layout_of(case: Case) -> str:
    """An input that is about numbers keeps the ordinary layout."""
    name = {"nan-padding-short": "short-beside-long"}.get(case["data"], case["data"])
    return name if name in (*LAYOUTS, "generation") else "ordinary"


def _tokens(case: Case, declaration: PagedDeclaration, scale: float, draws: Draws) -> Arrays:
    """The queries, and each sequence's keys and values. A latent key holds its value."""
    B, Q, M, L, N, K, H = (draws.sizes[letter] for letter in "BQMLNKH")
    V = draws.sizes.get("V", H)
    values = (0,) if declaration.latent else (B, M * L, K, V)
    shapes = {"query": (1, Q, N, H), "key": (B, M * L, K, H), "value": values}
    tokens = dense.operands(case, shapes, scale, draws, "logits" in declaration.loose_in(case))
    if declaration.latent:
        del tokens["value"]
        if offset := dense.VALUE_OFFSETS.get(case["data"]):
            tokens["key"][..., :V] = tokens["key"][..., :V].astype("f4") + offset
    elif not case.has("plain-cache"):
        tokens["value"] = rounded(LARGER_VALUES * tokens["value"].astype("f4"), case["dtype"])
    return tokens


def _step(
    case: Case, batch: scheduler.Batch, tokens: Arrays, turn: int, stream: np.random.RandomState
) -> dict[str, np.ndarray]:
    """The arrays that change from one step of a generation to the next."""
    starts = np.cumsum([0, *batch.queries], dtype=np.int32)
    real, query = starts[-1], np.roll(tokens["query"][0], turn, axis=0)
    query[real:] = dense.as_padding(query[real:])
    arrays = {"query": query, "query_starts": starts, "key_lengths": batch.lengths.astype("i4")}
    sequence = np.repeat(np.arange(len(batch.queries)), batch.queries)
    position = np.arange(real) - starts[sequence] + batch.cached[sequence]
    for name in list(tokens)[1:] if case.has("write") else ():
        padding = np.resize(tokens[name][0], (len(query) - real, *tokens[name].shape[2:]))
        rows = [tokens[name][sequence, position], dense.as_padding(padding)]
        arrays[f"new_{name}"] = np.concatenate(rows)
    if case.has("tree_mask"):
        arrays["tree_mask"] = selections.tree_mask(case, batch, len(query), stream)
    if case.has("key_indices"):
        arrays["key_indices"] = selections.key_indices(case, batch, len(query), stream)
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
    P, L, (K, H) = size["P"], size["L"], tokens.shape[2:]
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
