"""Quantised pages: their scales, and which stored values count as rounded to nearest."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from ...core.call import Arrays, Call, Rerun, Sizes
from ...core.draws import Draws
from ...core.findings import Finding
from ...planning.axes import Case
from .layout import by_slot, scales_at, stored, written_slots

NEAR_A_TIE = 2.0**-10
"""As a share of the quotient. XLA converts to float8 by way of float16, and so rounds twice."""
# How many times a scale is larger than it need be. That takes float8 down to its subnormals.
OVERSIZED = {"int8": 40.0, "float8": 8000.0}
STATIC_RANGE = {"key": 2.7, "value": 8.3}
"""What a static scale reaches: a little less than the ordinary tokens need."""


def limits(dtype: np.dtype) -> tuple[float, float]:
    info = np.iinfo(dtype) if dtype.kind == "i" else ml_dtypes.finfo(dtype)
    return float(info.min), float(info.max)


def nearest(quotient: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (quotient.round() if dtype.kind == "i" else quotient).clip(*limits(dtype)).astype(dtype)


def scale_for(
    case: Case, name: str, tokens: np.ndarray, dtype: np.dtype, size: Sizes, draws: Draws
) -> np.ndarray:
    """Near the least that holds every token, and different for each head or slot that has one."""
    if case.has("scales-static"):  # It is part of the program, so no input may move it.
        return np.asarray(STATIC_RANGE[name] / limits(dtype)[1], np.float32)
    least = float(abs(tokens.astype(np.float32)).max()) / limits(dtype)[1]
    if case.has("large-scales"):
        least *= OVERSIZED[case["cache"]]
    if case.has("saturating"):
        least /= 6
    factors = np.ones(())
    if case.has("scales-head"):
        factors = 1 + 1.5 * ((np.arange(size["K"]) + (name == "value")) * 0.618 % 1)
    if case.has("scales-token"):
        factors = draws.structure(f"{name}_scale").uniform(1, 3, [size[a] for a in "PLK"])
    return np.asarray(least * factors, np.float32)


def quotients(arrays: Arrays, name: str, slots: np.ndarray) -> np.ndarray:
    return arrays[f"new_{name}"][: len(slots)].astype(np.float64) / scales_at(arrays, name, slots)


def read_back(calls: Sequence[Call], run: Rerun) -> tuple[list[Call], list[Finding]]:
    """The output follows from what was stored, and a tie may be stored either way."""
    ((call,), (results,)), rows = (calls, run(calls)), {}
    slots = written_slots(call.arrays)
    for name in stored(call.arrays):
        got = by_slot(results[f"{name}_pages"])[slots]
        exact = quotients(call.arrays, name, slots).clip(*limits(got.dtype))
        best = nearest(exact, got.dtype)
        ours, theirs = (abs(x.astype(np.float64) - exact) for x in (best, got))
        fair = theirs <= ours + 2 * NEAR_A_TIE * abs(exact)
        if got.dtype.kind == "i":
            fair |= (best == -128) & (got == -127)  # Many keep the range symmetric.
        rows[name] = np.where(fair, got, best)
    return [call.with_reading(stored=rows)], []
