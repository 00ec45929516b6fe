"""The recurrence and its gradients, a token at a time in NumPy float64.

Tokens come first, then examples and value heads. What lies along K is a column [T,B,M,K,1], and
what lies along V is a row [T,B,M,1,V], so that products read as they do in the contract.
"""

from collections import defaultdict
from collections.abc import Callable
from math import isqrt

import numpy as np

from ...core.call import Arrays

Step = Callable[[np.ndarray, Arrays], tuple[np.ndarray, ...]]


def dot(k: np.ndarray, S: np.ndarray) -> np.ndarray:
    return k.swapaxes(-1, -2) @ S


def step(S: np.ndarray, x: Arrays) -> tuple[np.ndarray, ...]:
    """The state after one token, the decayed one before it, and the value that it has to learn."""
    D = np.exp(x["log_decay"]) * S
    r = x["value"] - dot(x["key"], D) if "beta" in x else x["value"]
    return D + x["key"] * (x.get("beta", 1) * r), D, r


def recur(tokens: Arrays, S: np.ndarray, dS: np.ndarray | None, rule: Step = step) -> Arrays:
    """Of sequences of one length, with the scale in the query. `dS` is the last state's cotangent.

    Beside the answers, it gives the sizes of the states, which the bounds need. Only every few
    tokens' state is kept, and the backward pass computes those between them again.
    """
    each = [dict(zip(tokens, x, strict=True)) for x in zip(*tokens.values(), strict=True)]
    stride, kept, forward = isqrt(len(each)) + 1, [], defaultdict(list)
    for t, x in enumerate(each):
        kept += [S] * (t % stride == 0)
        S, _, r = rule(S, x)
        for name, found in {"output": dot(x["query"], S), "r": r, **_sizes("S", S)}.items():
            forward[name].append(found)
    results = {name: np.array(x) for name, x in forward.items()} | {"final_state": S}
    if dS is None:
        return results

    backward = defaultdict(list)
    for first in reversed(range(0, len(each), stride)):
        S, steps = kept.pop(), []
        for x in each[first : first + stride]:
            S, D, r = step(S, x)
            steps.append((x, S, D, r))
        for x, S, D, r in reversed(steps):
            dS, gradients = _back(dS, x, S, D, r)
            for name, found in gradients.items():
                backward[name].append(found)
    return (
        results | {name: np.array(x[::-1]) for name, x in backward.items()} | {"dinitial_state": dS}
    )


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
    gradients = {"dquery": S @ do.swapaxes(-1, -2), "dkey": dk, "dvalue": beta * du, "du": du}
    gradients["dbeta"] = du @ r.swapaxes(-1, -2)
    gradients["dlog_decay"] = np.einsum("...v,...v", dD, D)[..., None]
    return np.exp(x["log_decay"]) * dD, gradients | _sizes("dS", dS)


def _sizes(name: str, S: np.ndarray) -> dict[str, np.ndarray]:
    """Of each row, in squares."""
    squares = S * S
    return {f"{name} most": squares.max(-1)[..., None], f"{name} sum": squares.sum(-1)[..., None]}
