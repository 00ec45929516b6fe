"""The variance of a correct kernel's errors, in the oracle's layout.

A chunked kernel rounds what each token writes, and the state whenever a matmul reads it. Those
errors stay in the state, so their covariance over K goes through the recurrence as the state does.
A bound therefore grows with the number of tokens that the state remembers, not with the length.
The backward pass is the same recurrence in reverse. Along V, a row counts as its largest element.
"""

import numpy as np

from ...core.call import Arrays
from ...core.precision import FLOAT32
from ..rounding import FUNCTION_ERROR
from .oracle import dot

CHUNK = 128
"""Within a chunk, the delta rule corrects no error, so one lingers for about so many tokens."""
LONGEST_CHUNK = 256
UNDERFLOWS = 104.0
"""In float32 any stronger decay is the same as this one, so it earns no wider bound."""


def slips(log_decay: np.ndarray) -> np.ndarray:
    """The squared relative error of each token's decay. It is a difference of float32 running
    sums, or else an exponential that may be rounded the same way for all the tokens remembered."""
    g = np.minimum(-log_decay, UNDERFLOWS)
    running = _over_the_last(LONGEST_CHUNK, g).max(-2, keepdims=True)
    remembered = 1 / np.maximum(g.min(-2, keepdims=True), 1 / len(g))
    return FLOAT32**2 * (FUNCTION_ERROR**2 + running**2 + remembered / 8)


def variances(x: Arrays, first: np.ndarray, exact: Arrays, roundoff: float) -> Arrays:
    """`of_y` is the variance of y, and `rows` that of each row of the state."""
    q, k, v, a2 = x["query"], x["key"], x["value"], np.exp(2 * x["log_decay"])
    beta, erases, e2 = x.get("beta", 1), "beta" in x, roundoff**2 + x["slip"]
    u, held = beta * exact["r"], _held(_most(first), exact["S most"], a2)
    of_r = e2 * (_most(v) + erases * dot(k**2, held))
    # Where keys repeat, so do the roundings of a chunk's triangular inverse, and their errors add.
    fed_back = erases * beta**2 * (1 + dot(k, _over_the_last(32, beta * k)) ** 2 / 64)
    written = [k * np.sqrt(e2 * _most(u) + fed_back * of_r)]
    by_q, by_k, rows = _errors(x, a2, written, x["slip"] * held)
    found = {"output": by_q + e2 * dot(q**2, held), "final_state": rows[-1]}
    if "du" not in exact:
        return found

    rows, of_r, do, du = rows + e2 * held, of_r + erases * by_k, x["output"], exact["du"]
    a2_next = np.concatenate([a2[1:], np.ones_like(a2[:1])])
    d_held = _held(0, exact["dS most"][::-1], a2_next[::-1])[::-1]
    of_du = e2 * (_most(du) + dot(k**2, d_held))
    written = [q * np.sqrt(e2 * _most(do)), k * np.sqrt(fed_back * of_du)]
    _, by_k, d_rows = _errors(x, a2_next, written, x["slip"] * d_held, order=-1)
    d_rows, of_du = d_rows + e2 * d_held, of_du + by_k

    dq = rows * _sum(do) + e2 * exact["dquery"] ** 2
    dk = d_rows * _sum(u) + e2 * exact["dkey"] ** 2
    dk += erases * beta**2 * (of_r * exact["dS sum"] + of_du * exact["S sum"] + rows * _sum(du))
    # Kernels get the decay's gradient as a sum of q dq - k dk from the end of the chunk, or, in
    # float32, from the end of the sequence. Its terms cancel, and their errors do not.
    terms = (q**2 * dq + k**2 * dk)[::-1]
    whole = np.cumsum(terms * ((FUNCTION_ERROR * FLOAT32) ** 2 / e2[::-1]), 0)
    dg = (_over_the_last(CHUNK, terms) + whole)[::-1]
    return found | {
        "dquery": dq,
        "dkey": dk,
        "dvalue": beta**2 * of_du,
        "dbeta": of_du * (_sum(exact["r"]) + _sum(v)) + of_r * _sum(du),
        "dlog_decay": dg + a2 * (rows * exact["dS sum"] + d_rows * exact["S sum"]),
        "dinitial_state": a2[0] * d_rows[0] + FLOAT32**2 * d_held[0],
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
    apart = (anywhere + _sum(along))[..., 0]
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


def _over_the_last(count: int, x: np.ndarray) -> np.ndarray:
    total = np.cumsum(x, 0)
    return total - np.concatenate([0 * total[:count], total[:-count]])


def _most(rows: np.ndarray) -> np.ndarray:
    return (rows**2).max(-1, keepdims=True)


def _sum(rows: np.ndarray) -> np.ndarray:
    return (rows**2).sum(-1, keepdims=True)
