"""How far a correct implementation may be from the oracle, element by element.

Three kinds of error add up:

* Roundings to the input dtype, of probabilities, their gradients and the results. They are
  independent, so over a sum they grow like the root of the sum of the squared terms. Adding their
  magnitudes instead would, in bfloat16, exceed the gradients themselves and let zeros pass.
* float32 arithmetic. A logit of size L is off by L roundoffs, which exp turns into a relative
  error of its probability. Accumulators need not err independently, so this part is the same
  computation on absolute values.
* float32 sums. Each of n additions rounds the running sum, and equal terms all round it the same
  way, so the error grows with n. In any order that sum stays near the answer, or within the
  terms' spread of it.

No term is negative, so a bound that lacks some is no wider. A quick one lacks the first kind
in float32, and the second in half precision, unless the logits are large enough for it to matter.
"""

from dataclasses import replace

import ml_dtypes
import numpy as np

from ...core.call import Arrays, Call, Expected
from ...core.precision import FLOAT32, SAFETY, Precision
from . import packing
from .calls import batched, lacks_batch, plain
from .oracle import Solution, answers, gather, grouped, solve
from .reading import ADDED, SHIFT
from .visibility import padded_rows

NEGLIGIBLE = FLOAT32**2
"""A smaller weight may be lost. Where each row has one peak, a whole gradient may consist of such
weights, which the rounding of a scaled query moves by far more than a roundoff."""
NO_WEIGHT = 1e3
"""So far below a row's logits, a residual gets no weight even in float64."""


def bounded_answers(call: Call, precision: Precision) -> dict[str, Expected]:
    """With the gradients, if the call has a cotangent."""
    # Outside a sample an output need only be finite, unless it may be a padded row's.
    outside = {"output": np.nan if "padded-rows" in call.reading.loose else np.inf}
    parts = _bounded(plain(call), precision, quick=False).items()
    whole = {name: call.whole(name, part, outside.get(name, np.nan)) for name, part in parts}
    return packing.without_padding(call, whole)


def quick_answers(call: Call, precision: Precision) -> dict[str, Expected]:
    parts = _bounded(plain(call), precision, quick=True)
    return packing.without_padding(call, parts, call.sample.get("T"))


def _bounded(call: Call, precision: Precision, quick: bool) -> dict[str, Expected]:
    arrays, cotangent = batched(call)
    reading = call.reading
    s = solve(arrays, call.options, cotangent, reading)
    backward = bool(call.cotangents)
    want = answers(s, arrays, backward)

    independent = accumulated = None
    if not quick or precision.storage > FLOAT32:
        growth: np.ndarray | float = 1.0
        if "logits" in reading.loose or precision.coarse_matmul:
            growth = 1 + _rounded_logit_error(s, arrays)
        on_top = _may_be_highest(s, precision) if backward and "logits" in reading.loose else False
        independent = _root_sum_square(s, arrays, growth, on_top, backward)
    if not quick or precision.storage <= FLOAT32 * max(16 * abs(s.lse).max(), 1):
        growth = 1 + _magnitude(s, arrays)
        underflow = max(precision.underflow, NEGLIGIBLE)
        accumulated = _absolute(s, arrays, growth, underflow / FLOAT32, backward)

    bounds = {}
    for name, terms in _terms_summed(s, arrays).items():
        if name in want:
            size, rounding, summing = abs(want[name]), SAFETY * precision.storage, FLOAT32 * terms
            bounds[name] = size * (rounding + summing * (name != "residual"))
            bounds[name] += FLOAT32 * size.max() + precision.underflow
            if independent:
                bounds[name] += (rounding + summing) * independent[name]
            if accumulated:
                bounds[name] += SAFETY * FLOAT32 * accumulated[name]

    largest = float(ml_dtypes.finfo(arrays["query"].dtype).max)
    for name, x in want.items():
        if reading.only_finite:
            bounds[name][...] = np.inf
        bounds[name][abs(x) > largest / 2] = np.nan  # The dtype may not hold the answer.
    if backward and arrays["query"].dtype == np.float16 and s.q.shape[1] > s.k.shape[1]:
        bounds["dkey"][_largest_share(s) > largest / 2] = np.nan
    empty, padded = ~s.seen.swapaxes(1, 2).any(-1), padded_rows(arrays)
    if "empty-rows" not in reading.strict:
        bounds["output"] = np.where((empty & ~padded)[..., None], np.inf, bounds["output"])
    if "bias" in arrays:
        # Such a bias is no higher than what a kernel hides keys with, so the row is as if empty.
        highest = np.where(s.seen, arrays["bias"].astype(np.float64), -np.inf).max(-1)
        lowest = highest.swapaxes(1, 2) == float(ml_dtypes.finfo(arrays["bias"].dtype).min)
        hidden = np.isneginf(highest.swapaxes(1, 2)) & ~empty
        lowest, empty = lowest | (hidden & ("empty-rows" not in reading.strict)), empty | hidden
        bounds["output"] = np.where(lowest[..., None], np.inf, bounds["output"])
    if "padded-rows" in reading.loose:
        bounds["output"] = np.where(padded[..., None], np.nan, bounds["output"])
    if "residual-base" in reading.loose:
        want["residual"], bounds["residual"] = (x["residual"] / np.log(2) for x in (want, bounds))
    # Engines merge partial results by the residual, so a row with no key must get no weight.
    weightless = empty & ~(s.sink_probs[..., 0].swapaxes(1, 2) > 0)
    if call.options.get("return_residual") and weightless.any():
        spelling = np.inf if "residual-empty" in reading.loose else -np.inf
        want["residual"] = np.where(weightless, spelling, want["residual"])
        bounds["residual"] = np.where(weightless, _no_weight(s, largest), bounds["residual"])
    bounds["residual"] = np.where(padded, np.nan, bounds["residual"])
    if not call.options.get("return_residual"):
        del want["residual"]

    first = {name: 0 if lacks_batch(call, name) else ... for name in want}
    expected = {n: Expected(x[first[n]], bounds[n][first[n]]) for n, x in want.items()}
    if "residual-sink" in reading.loose and "residual" in want and "sinks" in arrays:
        sinkless = {name: x for name, x in call.arrays.items() if name != "sinks"}
        other = replace(call, arrays=sinkless, cotangents={})
        expected["residual"] = _bounded(other, precision, quick)["residual"]
    return expected


def _no_weight(s: Solution, largest: float) -> np.ndarray:
    """How far below zero an empty row's residual must be. A finite mask is added to its logits."""
    highest = grouped(s.scale * s.q, s.k.swapaxes(2, 3)).max(-1, initial=0.0).swapaxes(1, 2)
    return np.where(highest > largest / 2, np.nan, NO_WEIGHT - highest)


def _largest_share(s: Solution) -> np.ndarray:
    """Of one query head in dkey. If keys are repeated for each head, the dtype has to hold it."""
    shares = (s.scale * s.softcap_slope * s.d_logits).swapaxes(2, 3) @ s.q
    return abs(shares).reshape(*s.k.shape[:2], -1, *s.k.shape[2:]).max(2).swapaxes(1, 2)


def _magnitude(s: Solution, arrays: Arrays) -> np.ndarray:
    """Each row's largest logit, with nothing cancelling. Only keys that carry weight count."""
    # Each of a dot product's H additions rounds the running sum, which may be that large.
    additions = s.q.shape[-1] ** 0.5 / 2
    magnitude = grouped(additions * abs(s.scale) * abs(s.q), abs(s.k).swapaxes(2, 3))
    if "bias" in arrays:
        magnitude += abs(arrays["bias"].astype(np.float64))
    if ADDED in arrays:
        magnitude += abs(arrays[ADDED])
    largest = np.where(s.probs > 0, magnitude, 0.0).max(-1, keepdims=True)
    return largest + arrays.get(SHIFT, 0.0)  # That moves the row's sink too.


def _terms_summed(s: Solution, arrays: Arrays) -> dict[str, int]:
    """The additions on the way to each answer. All come after the softmax's sum over the keys."""
    B, N, T, _ = s.probs.shape
    keys = int(np.broadcast_to(s.seen, s.probs.shape).sum(-1).max())
    backward = keys + s.v.shape[-1]
    queries = T * N // arrays["key"].shape[2]
    sharing = s.probs.size // arrays["bias"].size if "bias" in arrays else 0
    return {
        **dict.fromkeys(("output", "residual"), keys),
        **dict.fromkeys(("dkey", "dvalue"), backward + queries),
        "dquery": backward,
        "dbias": backward + sharing,
        "dsinks": backward + B * T,
    }


def _rounded_logit_error(s: Solution, arrays: Arrays) -> np.ndarray:
    """Each row's typical error of a logit that is rounded, or made of rounded factors."""
    square = grouped(s.scale**2 * s.q**2, s.k.swapaxes(2, 3) ** 2)
    square += np.where(s.probs > 0, s.logits, 0) ** 2
    return np.sqrt((s.probs * square).sum(-1, keepdims=True)) / 2


def _may_be_highest(s: Solution, precision: Precision) -> np.ndarray:
    """The keys that may hold a row's maximum once its logits are rounded."""
    highest = s.logits.max(-1, keepdims=True)
    return (s.probs > 0) & (s.logits >= highest - 4 * precision.storage * abs(highest))


def _root_sum_square(
    s: Solution,
    arrays: Arrays,
    growth: np.ndarray | float,
    on_top: np.ndarray | bool,
    backward: bool,
) -> Arrays:
    """The spread of each answer, in roundoffs, when every term is rounded independently."""
    probs = (s.probs * growth) ** 2
    kept = probs * s.keep**2
    out = grouped(kept, s.v**2)
    forward = {"output": out, "residual": np.ones_like(s.lse) * growth**2}
    if not backward:
        return _roots(gather(arrays, **forward))
    # Flash kernels take delta from the rounded output; others sum rounded products.
    delta = (s.d_out**2 * (out + s.out**2)).sum(-1, keepdims=True)
    delta += (probs * s.d_probs**2).sum(-1, keepdims=True) + s.delta**2
    # Differentiated through the maximum of rounded logits, that error goes to the key on top.
    d_logits = probs * (s.d_probs**2 + delta) + delta * on_top
    d_scores = s.scale**2 * d_logits
    # One row's keys share the error of delta, so in dquery it does not average out.
    shared = s.scale**2 * delta * grouped(s.probs * s.softcap_slope, s.k) ** 2
    squares = gather(
        arrays,
        **forward,
        dquery=grouped(d_scores, s.k**2) + shared,
        dkey=s.over_queries(d_scores, s.q**2),
        dvalue=s.over_queries(kept, s.d_out**2),
        dbias=d_logits,
        dsinks=(s.sink_probs * growth) ** 2 * delta,
    )
    return _roots(squares)


def _roots(squares: Arrays) -> Arrays:
    return {name: np.sqrt(square) for name, square in squares.items()}


def _absolute(
    s: Solution, arrays: Arrays, growth: np.ndarray, underflow: float, backward: bool
) -> Arrays:
    """The same computation on absolute values, in float32 roundoffs.

    A probability or its gradient that underflows the dtype is off by `underflow` whatever its size.
    """
    lost = s.seen * underflow / SAFETY
    probs = s.probs * growth + lost
    kept = probs * s.keep
    forward = {"output": grouped(kept, abs(s.v)), "residual": growth + abs(s.lse)}
    if not backward:
        return gather(arrays, **forward)
    d_probs = s.keep * grouped(abs(s.d_out), abs(s.v).swapaxes(2, 3))
    delta = (s.probs * d_probs).sum(-1, keepdims=True)
    # A softmax may be differentiated through its row maximum, or a running one. That gradient is
    # zero, but the rounding of the whole row's sum goes to the one key that holds the maximum.
    highest = np.maximum.accumulate(s.probs, axis=-1)
    holds_maximum = np.diff(highest, axis=-1, prepend=0.0) > 0
    d_logits = probs * (d_probs + delta) + 2 * delta * holds_maximum + lost
    d_scores = abs(s.scale) * d_logits + lost
    return gather(
        arrays,
        **forward,
        dquery=grouped(d_scores, abs(s.k)),
        dkey=s.over_queries(d_scores, abs(s.q)),
        dvalue=s.over_queries(kept, abs(s.d_out)),
        dbias=d_logits,
        dsinks=s.sink_probs * growth * delta,
    )
