"""From a call to the oracle's sequences, and from their answers and variances back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.call import Arrays, Call, Expected
from ...core.precision import FLOAT32, Precision
from ..rounding import FUNCTION_ERROR
from . import bounds, oracle

EPSILON = 1e-6
SAFETY = 4.0
"""A variance counts each rounding as its largest error, so this is ten standard deviations."""
_ROWS = ("value", "output")


@dataclass(frozen=True)
class Reading:
    whole: Call | None = None
    """For a piece of a sequence, the call of all of it."""
    piece: slice = field(default_factory=lambda: slice(0))
    rule: oracle.Step = oracle.step
    transposed: bool = False


def scale_of(call: Call) -> float:
    return float(call.options.get("scale", call.arrays["key"].shape[-1] ** -0.5))


def answers(call: Call, precision: Precision) -> dict[str, Expected]:
    if call.sample:
        found = answers(call.sampled(), precision)
        return {name: call.whole(name, part, np.inf) for name, part in found.items()}
    reading, found = call.reading, {}
    for name, (want, variance) in _solved(call, precision).items():
        floor = FLOAT32 * FUNCTION_ERROR * abs(want) + precision.underflow
        found[name] = Expected(want, SAFETY * (np.sqrt(variance) + floor))
    if reading.whole:  # The results are those of one call, so errors may not pile up in the state.
        so_far = replace(reading.whole, sample={"T": np.arange(reading.piece.stop)}, cotangents={})
        found |= answers(so_far.sampled(), precision)
        output = found["output"]
        found["output"] = Expected(output.want[:, reading.piece], output.bound[:, reading.piece])
    if reading.transposed:
        found["final_state"] = Expected(
            *(x.swapaxes(2, 3) for x in vars(found["final_state"]).values())
        )
    return found


def _solved(call: Call, precision: Precision) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each answer with its variance."""
    given = {name: x.astype(np.float64) for name, x in {**call.arrays, **call.cotangents}.items()}
    (B, T, N, K), (M, V) = given["key"].shape, given["value"].shape[2:]
    starts, lengths = call.arrays.get("starts", [0, T]), {}
    first = given.get("initial_state", np.zeros((B * (len(starts) - 1), M, K, V)))
    for name in ("query", "key") if call.options.get("normalize_qk") else ():
        lengths[name] = np.sqrt((given[name] ** 2).sum(-1, keepdims=True) + EPSILON)
        given[name] /= lengths[name]
    tokens = {"log_decay": np.zeros((B, T, M))} | given
    tokens |= {name: given[name].repeat(M // N, 2) for name in ("query", "key")}
    tokens["query"] *= scale_of(call)
    tokens = {
        name: np.expand_dims(x.reshape(B, T, M, -1).swapaxes(0, 1), -2 if name in _ROWS else -1)
        for name, x in tokens.items()
        if name in ("query", "key", "log_decay", "beta", *_ROWS)
    }
    tokens["slip"] = bounds.slips(tokens["log_decay"])  # A chunk may span sequences.
    roundoff = max(precision.storage, FUNCTION_ERROR * FLOAT32)

    sequences = []
    for n, (start, end) in enumerate(pairwise(starts)):
        x, states = {k: a[start:end] for k, a in tokens.items()}, slice(n * B, n * B + B)
        last = given["final_state"][states] if call.cotangents else None
        exact: Mapping[str, Any] = {"final_state": first[states], "dinitial_state": last}
        variances: Arrays = dict.fromkeys(exact, np.zeros((B, M, K, 1)))
        if end > start:
            exact = oracle.recur(x, first[states], last, call.reading.rule)
            variances = bounds.variances(x, first[states], exact, roundoff)
        sequences.append((exact, variances))

    solved = {}
    for name in (*call.results, *(call.differentiable if call.cotangents else ())):
        label = name if name in call.results else f"d{name}"
        want, variance = (
            np.concatenate([part[label] for part in parts if label in part])
            for parts in zip(*sequences, strict=True)
        )
        # The state that is carried on is float32, unless the matmul that carries it is coarser.
        own = roundoff * (name != "final_state" or precision.coarse_matmul)
        variance = variance + (own * want) ** 2
        if "state" not in name:
            want, variance = (x.swapaxes(0, 1).reshape(B, T, M, -1) for x in (want, variance))
        if name == "query":
            want, variance = want * scale_of(call), variance * scale_of(call) ** 2
        if name in lengths:
            unit, length = (x[name].repeat(M // N, 2) for x in (given, lengths))
            along = (unit * want).sum(-1, keepdims=True)
            variance += unit**2 * (unit**2 * variance + (roundoff * along) ** 2).sum(
                -1, keepdims=True
            )
            want, variance = (want - unit * along) / length, variance / length**2
        if name in ("query", "key"):
            want, variance = (x.reshape(B, T, N, -1, K).sum(3) for x in (want, variance))
        if name in ("beta", "log_decay") and given[name].ndim == 3:
            want, variance = want.sum(-1), variance.sum(-1)
        solved[label] = want, variance
    return solved
