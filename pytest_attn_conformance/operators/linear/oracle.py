"""The recurrence and its gradients, a token at a time in NumPy float64.

Tokens come first, then examples and value heads. What lies along K is a column [T,B,M,K,1], and
what lies along V is a row [T,B,M,1,V], so that products read as they do in the contract.
"""

from collections.abc import Callable
from math import isqrt

import numpy as np

from ...core.call import Arrays

Step = Callable[[np.ndarray, Arrays], tuple[np.ndarray, ...]]


def dot(k: np.ndarray, S: np.ndarray) -> np.ndarray:
    return k.swapaxes(-1, -2) @ S


def size(rows: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The square that stands for all of a row in the bounds. An even row counts as a random one."""
    squares = (rows / unit) ** 2
    return np.maximum(squares.max(-1), squares.sum(-1) * (3 / rows.shape[-1]))[..., None]


def step(S: np.ndarray, x: Arrays) -> tuple[np.ndarray, ...]:
    """The state after one token, the decayed one before it, and the value that it has to learn."""
    D = np.exp(x["log_decay"]) * S
    r = x["value"] - dot(x["key"], D) if "beta" in x else x["value"]
    return D + x["key"] * (x.get("beta", 1) * r), D, r


def recur(tokens: Arrays, S: np.ndarray, dS: np.ndarray | None, rule: Step = step) -> Arrays:
    """Of sequences of one length, with the scale in the query. `dS` is the last state's cotangent.

    Beside the answers it gives what the bounds need, such as the sizes of the states. Only every
    few tokens' state is kept, and the backward pass computes those between them again.
    """
    each = [dict(zip(tokens, x, strict=True)) for x in zip(*tokens.values(), strict=True)]
    stride, kept, found = isqrt(len(each)) + 1, [], []
    for t, x in enumerate(each):
        kept += [S] * (t % stride == 0)
        S, _, r = rule(S, x)
        found.append({"output": dot(x["query"], S), "r": r, "S": size(S, x["value unit"])})
    states = {"final_state": S}
    while dS is not None and kept:
        first, S, steps = (len(kept) - 1) * stride, kept.pop(), []
        for t, x in enumerate(each[first : first + stride], first):
            S, D, r = step(S, x)
            steps.append((t, S, D, r))
        for t, S, D, r in reversed(steps):
            dS, gradients = _back(dS, each[t], S, D, r)
            found[t] |= gradients
        states["dinitial_state"] = dS
    return states | {name: np.array([x[name] for x in found]) for name in found[0]}


def _back(
    dS: np.ndarray, x: Arrays, S: np.ndarray, D: np.ndarray, r: np.ndarray
) -> tuple[np.ndarray, Arrays]:
    k, beta, do = x["key"], x.get("beta", 1), x["output"]
    dD = dS = dS + x["query"] * do
    du = dot(k, dS)
    dk = dS @ (beta * r).swapaxes(-1, -2)
    if "beta" in x:
        dD = dS - k * (beta * du)
        dk -= D @ (beta * du).swapaxes(-1, -2)
    return np.exp(x["log_decay"]) * dD, {
        "dquery": S @ do.swapaxes(-1, -2),
        "dkey": dk,
        "dvalue": beta * du,
        "dbeta": du @ r.swapaxes(-1, -2),
        "dlog_decay": np.einsum("...v,...v", dD, D)[..., None],
        "du": du,
        "dS": size(dS, x["output unit"]),
    }
