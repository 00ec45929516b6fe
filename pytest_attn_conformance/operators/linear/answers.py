"""From a call to the oracle's sequences, and from their answers and variances back."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...core.call import Arrays, Call, Expected
from ...core.precision import FLOAT32, Precision
from ..rounding import FUNCTION_ERROR, roundoff_of
from . import bounds, oracle

SAFETY = 4.0
"""A variance counts each rounding as its largest error, so this is ten standard deviations."""


@dataclass(frozen=True)
class Reading:
    whole: Call | None = None
    """For a piece of a sequence, the call of all of it."""
    piece: range = range(0)
    rule: oracle.Step = oracle.step
    transposed: bool = False


def scale_of(call: Call) -> float:
    return float(call.options.get("scale", call.arrays["key"].shape[-1] ** -0.5))


def answers(call: Call, precision: Precision) -> dict[str, Expected]:
    if call.sample:
        found = answers(call.sampled(), precision)
        return {name: call.whole(name, part, np.inf) for name, part in found.items()}
    reading, whole, found = call.reading, call.reading.whole, {}
    solved = _solved(call, precision)
    if whole:  # The results are those of one call, so errors may not pile up in the state.
        so_far = {**whole.sample, "T": np.arange(reading.piece.stop)}
        solved |= _solved(replace(whole, sample=so_far, cotangents={}).sampled(), precision)
        solved["output"] = [x[:, reading.piece] for x in solved["output"]]
    if reading.transposed:
        solved["final_state"] = [x.swapaxes(2, 3) for x in solved["final_state"]]
    for name, (want, variance) in solved.items():
        floor = FLOAT32 * FUNCTION_ERROR * abs(want) + precision.underflow
        found[name] = Expected(want, SAFETY * (np.sqrt(variance) + floor))
    return found


def _solved(call: Call, precision: Precision) -> dict[str, list[np.ndarray]]:
    """Each answer with its variance."""
    given = {name: x.astype(np.float64) for name, x in {**call.arrays, **call.cotangents}.items()}
    (B, T, N, K), M, lengths = given["key"].shape, given["value"].shape[2], {}
    for name in ("query", "key"):
        given[name] = given[name].repeat(M // N, 2)
        if call.options.get("normalize_qk"):
            lengths[name] = np.sqrt((given[name] ** 2).sum(-1, keepdims=True) + 1e-6)
            given[name] /= lengths[name]
    roundoff, solved = roundoff_of(precision), {}
    sequences = _sequences(call, given | {"query": given["query"] * scale_of(call)}, roundoff)
    for name in (*call.results, *(call.differentiable if call.cotangents else ())):
        label = name if name in call.results else f"d{name}"
        want, variance = (np.concatenate([x[label] for x in of if label in x]) for of in sequences)
        # The state that is carried on is float32, unless the matmul that carries it is coarser.
        own = roundoff * (name != "final_state" or precision.coarse_matmul)
        variance = variance + (own * want) ** 2
        if "state" not in name:
            want, variance = (x.swapaxes(0, 1).reshape(B, T, M, -1) for x in (want, variance))
        if name == "query":
            want, variance = want * scale_of(call), variance * scale_of(call) ** 2
        if name in lengths:
            unit, length = given[name], lengths[name]
            along, of_along = (x.sum(-1)[..., None] for x in (unit * want, unit**2 * variance))
            variance += unit**2 * (of_along + (roundoff * along) ** 2)
            want, variance = (want - unit * along) / length, variance / length**2
        if name in ("query", "key"):
            want, variance = (x.reshape(B, T, N, -1, K).sum(3) for x in (want, variance))
        if name in ("beta", "log_decay") and given[name].ndim == 3:
            want, variance = want.sum(-1), variance.sum(-1)
        solved[label] = [want, variance]
    return solved


def _sequences(call: Call, given: Arrays, roundoff: float) -> tuple[list[Arrays], list[Arrays]]:
    """The answers of each packed sequence, or of all examples at once, and their variances."""
    (B, T, M, K), V, tokens = given["key"].shape, given["value"].shape[-1], {}
    starts = call.arrays.get("starts", [0, T])
    zeros = np.zeros((B * (len(starts) - 1), M, K, V))
    given = {"log_decay": np.zeros((B, T, M)), "initial_state": zeros, **given}
    for name in given.keys() & {"query", "key", "log_decay", "beta", "value", "output"}:
        tokens[name] = given[name].reshape(B, T, M, -1, 1).swapaxes(0, 1)
        if name in ("value", "output"):
            tokens[name] = tokens[name].swapaxes(-1, -2)
            tokens[f"{name} unit"] = bounds.units(tokens[name])
    tokens["slip"] = bounds.slips(tokens["log_decay"])  # A chunk may span sequences.
    exact, variances = list[Arrays](), list[Arrays]()
    for n, (start, end) in enumerate(pairwise(starts)):
        x = {name: array[start:end] for name, array in tokens.items()}
        ends = {name: given[name][n * B : n * B + B] for name in given if "state" in name}
        first, last = ends["initial_state"], ends.get("final_state")
        if end > start:
            exact.append(oracle.recur(x, first, last, call.reading.rule))
            variances.append(bounds.variances(x, ends, exact[-1], roundoff))
        else:
            exact.append({"final_state": first, "dinitial_state": first if last is None else last})
            variances.append(dict.fromkeys(exact[-1], 0 * first))
    return exact, variances
