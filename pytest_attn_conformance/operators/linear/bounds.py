"""The variance of a correct kernel's errors, in the oracle's layout.

A chunked kernel rounds what each token writes, and the state whenever a matmul reads it. Those
errors stay in the state, so their covariance over K goes through the recurrence as the state does.
A bound therefore grows with the number of tokens that the state remembers, not with the length.
The backward pass is the same recurrence in reverse. Along V, one size stands for a whole row.
"""

import numpy as np

from ...core.call import Arrays
from ...core.precision import FLOAT32
from ..rounding import FUNCTION_ERROR
from .oracle import dot, size

CHUNK = 128
"""Within a chunk, the delta rule corrects no error, so one lingers for about so many tokens."""
STRONGEST = 2e4
"""A running sum with a stronger decay keeps too few digits, so a correct kernel leaves that out."""


def slips(log_decay: np.ndarray) -> np.ndarray:
    """The squared relative error of each token's decay. It is a difference of float32 running
    sums, or else an exponential that may be rounded the same way for all the tokens remembered."""
    running = _over_the_last(2 * CHUNK, np.where(log_decay < -STRONGEST, 0, log_decay))
    remembered = 1 / np.maximum(-log_decay, 1 / len(log_decay))
    return FLOAT32**2 * (FUNCTION_ERROR**2 + running**2 + remembered / 8).max(-2, keepdims=True)


def units(rows: np.ndarray) -> np.ndarray:
    """One for each channel. An outlier's is large, so that it does not widen the others' bounds."""
    spread = rows.std(0) + abs(rows.mean(0)) + 1e-100
    unit = np.clip(spread / np.median(spread, -1, keepdims=True) / 3, 1, 1e4)
    return np.broadcast_to(unit, rows.shape)


def variances(x: Arrays, ends: Arrays, exact: Arrays, roundoff: float) -> Arrays:
    """`ends` has the first state and the last one's cotangent. `of_y` is the variance of y, `rows`
    that of each row of the state, and a capital is the size of what its small letter names."""
    q, k, a2, unit = x["query"], x["key"], np.exp(2 * x["log_decay"]), x["value unit"][0]
    beta, erases, e2 = x.get("beta", 1), "beta" in x, roundoff**2 + x["slip"]
    V, R = size(x["value"], unit), size(exact["r"], unit)
    held = _held(size(ends["initial_state"], unit), exact["S"], a2)
    of_r = e2 * (V + erases * dot(k**2, held))
    # Where keys repeat, so do the roundings of a chunk's triangular inverse, and their errors add.
    fed_back = erases * beta**2 * (1 + dot(k, _over_the_last(32, beta * k)) ** 2 / 64)
    written = [k * np.sqrt(e2 * beta**2 * R + fed_back * of_r)]
    by_q, by_k, rows = _errors(x, a2, written, x["slip"] * held)
    found = {"output": (by_q + e2 * dot(q**2, held)) * unit**2, "final_state": rows[-1] * unit**2}
    if "du" not in exact:
        return found

    rows, of_r, d_unit = rows + e2 * held, of_r + erases * by_k, x["output unit"][0]
    DO, DU = size(x["output"], d_unit), size(exact["du"], d_unit)
    a2_next = np.concatenate([a2[1:], np.ones_like(a2[:1])])
    d_held = _held(0, exact["dS"][::-1], a2_next[::-1])[::-1]
    # Before that inverse, du is a plain sum over its chunk, which is large if the terms are alike.
    mean_q, mean_do = (_over_the_last(64, y[::-1])[::-1] / 64 for y in (q, x["output"]))
    plain = dot(k, mean_q / np.maximum(-x["log_decay"], 1 / 64)) ** 2 * size(mean_do, d_unit)
    of_du = e2 * (DU + dot(k**2, d_held) + erases * plain / 16)
    written = [q * np.sqrt(e2 * DO), k * np.sqrt(fed_back * of_du)]
    _, by_k, d_rows = _errors(x, a2_next, written, x["slip"] * d_held, order=-1)
    d_rows, of_du = d_rows + e2 * d_held, of_du + by_k

    # The other gradients are sums over V, in which errors cancel, unless values and cotangents
    # point the same way. A size is at least three times its row's mean.
    values = _directions(x["value"] / unit, ends["initial_state"] / unit)
    cotangents = _directions(x["output"] / d_unit, ends["final_state"] / d_unit)
    aligned = unit.shape[-1] * (values * cotangents).sum((-1, -2), keepdims=True)
    terms = np.maximum(aligned, 1) * ((unit * d_unit) ** 2).sum(-1, keepdims=True) / 3
    dq = terms * rows * DO + e2 * exact["dquery"] ** 2
    erased = erases * (of_r * exact["dS"] + of_du * exact["S"] + rows * DU)
    dk = terms * beta**2 * (d_rows * R + erased) + e2 * exact["dkey"] ** 2
    # Kernels get the decay's gradient as a sum of q dq - k dk from the end of the chunk, or, in
    # float32, from the end of the sequence. Its terms cancel, and their errors do not.
    each = (q**2 * dq + k**2 * dk)[::-1]
    whole = np.cumsum(each * ((FUNCTION_ERROR * FLOAT32) ** 2 / e2[::-1]), 0)
    dg = (_over_the_last(CHUNK, each) + whole)[::-1]
    return found | {
        "dquery": dq,
        "dkey": dk,
        "dvalue": beta**2 * of_du * d_unit**2,
        "dbeta": terms * (of_du * (R + V) + of_r * DU),
        "dlog_decay": dg + terms * a2 * (rows * exact["dS"] + d_rows * exact["S"]),
        "dinitial_state": (a2[0] * d_rows[0] + FLOAT32**2 * d_held[0]) * d_unit**2,
    }


def _held(first: np.ndarray | float, rows: np.ndarray, a2: np.ndarray) -> np.ndarray:
    """The largest state that is read for a token, which may be the one at its chunk's start."""
    held = np.empty_like(rows)
    for t, fading in enumerate(a2 * (1 - 1 / CHUNK)):
        first = held[t] = np.maximum(fading * first, rows[t])
    return held


def _errors(
    x: Arrays, a2: np.ndarray, written: list[np.ndarray], anywhere: np.ndarray, order: int = 1
) -> tuple[np.ndarray, ...]:
    """The variance of the state's error at each token: along its query, along its key, and by row.

    Errors come in along what is `written`, both as a whole and in each element, and `anywhere`.
    """
    k, a, readers = x["key"], np.sqrt(a2), np.concatenate([x["query"], x["key"]], -1)
    along = np.concatenate(written, -1)
    apart = anywhere[..., 0] + (along**2).sum(-1)
    read, rows = np.empty_like(readers), np.empty_like(apart)
    recent, settled = both = np.zeros((2, *k.shape[1:-1], k.shape[-2]))
    diagonal = np.einsum("...kk->...k", recent)
    for t in range(len(k))[::order]:
        both *= a[t] * a[t].swapaxes(-1, -2)
        recent += along[t] @ along[t].swapaxes(-1, -2)
        diagonal += apart[t]
        total = recent + settled
        read[t], rows[t] = total @ readers[t], total.diagonal(0, -1, -2)
        if "beta" in x:
            recent *= 1 - 1 / CHUNK
            np.subtract(total, recent, out=settled)
            settled -= x["beta"][t] * k[t] * dot(k[t], settled)
            settled -= settled @ k[t] * (x["beta"][t] * k[t]).swapaxes(-1, -2)
    by_q, by_k = np.split(abs((readers * read).sum(-2, keepdims=True)), 2, -1)
    return by_q, by_k, abs(rows)[..., None]


def _directions(tokens: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The covariance over V of all these rows, with a trace of 1."""
    rows = np.concatenate([*tokens, state], -2)
    return dot(rows, rows) / ((rows**2).sum((-1, -2), keepdims=True) + 1e-300)


def _over_the_last(count: int, x: np.ndarray) -> np.ndarray:
    total = np.cumsum(x, 0)
    return total - np.concatenate([0 * total[:count], total[:-count]])
