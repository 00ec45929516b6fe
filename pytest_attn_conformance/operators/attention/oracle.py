"""Attention and its analytic gradients in NumPy float64.

Inside, heads come first: q is [B,N,T,H], k is [B,K,S,H], and the probabilities are [B,N,T,S].
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...core.call import Arrays
from .reading import ADDED, Reading
from .visibility import padded_rows, visible


def grouped(x: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`x @ keys`, where each query head of [B,N,T,a] takes its key head of [B,K,a,b]."""
    return (x.reshape(*keys.shape[:2], -1, x.shape[-1]) @ keys).reshape(*x.shape[:3], -1)


@dataclass(frozen=True)
class Solution:
    """The answer with its intermediate values, from which the bounds follow."""

    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    scale: float
    seen: np.ndarray
    logits: np.ndarray
    """-inf where the key is not seen."""
    softcap_slope: np.ndarray | float
    bias_slope: np.ndarray | float
    probs: np.ndarray
    sink_probs: np.ndarray
    keep: np.ndarray | float
    """Dropout's factor on each probability."""
    lse: np.ndarray
    out: np.ndarray
    d_out: np.ndarray

    def over_queries(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        """For each key, the sum of [B,N,T,a] over all queries of its group: [B,K,S,a]."""
        weights, x = (a.reshape(*self.k.shape[:2], -1, a.shape[-1]) for a in (weights, x))
        return weights.swapaxes(2, 3) @ x

    @cached_property
    def d_probs(self) -> np.ndarray:
        return self.keep * grouped(self.d_out, self.v.swapaxes(2, 3))

    @cached_property
    def delta(self) -> np.ndarray:
        return (self.probs * self.d_probs).sum(-1, keepdims=True)

    @cached_property
    def d_logits(self) -> np.ndarray:
        return self.probs * (self.d_probs - self.delta)


def solve(
    arrays: Arrays, options: Mapping[str, Any], cotangent: np.ndarray, reading: Reading
) -> Solution:
    """Of a call that `calls.plain` gave. A row that sees no key gives zero."""
    q, k, v, d_out = map(_heads_first, (arrays["query"], arrays["key"], arrays["value"], cotangent))
    scale = options.get("scale", q.shape[-1] ** -0.5)
    bias = arrays["bias"].astype(np.float64) if "bias" in arrays else 0.0
    if ADDED in arrays:
        bias = bias + arrays[ADDED]
    sinks = arrays["sinks"].astype(np.float64)[:, None, None] if "sinks" in arrays else -np.inf
    keep = 1.0 if reading.keep is None else reading.keep / (1 - options["dropout_rate"])
    seen = visible(arrays, reading.aligned(options))

    logits = grouped(scale * q, k.swapaxes(2, 3))
    softcap_slope = bias_slope = 1.0
    if cap := options.get("logit_softcap"):
        after_bias = reading.softcap_after_bias
        bent = np.tanh((logits + bias if after_bias else logits) / cap)
        logits = cap * bent if after_bias else cap * bent + bias
        softcap_slope = 1 - bent**2
        bias_slope = softcap_slope if after_bias else 1.0
    else:
        logits = logits + bias
    logits = np.where(seen, logits, -np.inf)

    largest = np.maximum(logits.max(-1, keepdims=True), sinks)
    largest = np.where(np.isfinite(largest), largest, 0.0)
    weights, sink_weight = np.exp(logits - largest), np.exp(sinks - largest)
    total = weights.sum(-1, keepdims=True) + sink_weight
    total = np.where(total > 0, total, 1.0)
    probs = weights / total
    return Solution(
        q=q,
        k=k,
        v=v,
        scale=scale,
        seen=seen,
        logits=logits,
        softcap_slope=softcap_slope,
        bias_slope=bias_slope,
        probs=probs,
        sink_probs=sink_weight / total,
        keep=keep,
        lse=largest + np.log(total),
        out=grouped(probs * keep, v),
        d_out=np.where(padded_rows(arrays)[:, None], 0.0, d_out),
    )


def _heads_first(array: np.ndarray) -> np.ndarray:
    x = array.swapaxes(1, 2).astype(np.float64, order="C")
    x[~np.isfinite(x)] = 0.0  # It is only ever padding, which no row sees.
    return x


def answers(s: Solution, arrays: Arrays, backward: bool = True) -> dict[str, np.ndarray]:
    """The results, and with `backward` the gradients, in the contract's layout."""
    forward = {"output": s.out, "residual": s.lse}
    if not backward:
        return gather(arrays, **forward)
    d_scores = s.scale * s.softcap_slope * s.d_logits
    return gather(
        arrays,
        **forward,
        dquery=grouped(d_scores, s.k),
        dkey=s.over_queries(d_scores, s.q),
        dvalue=s.over_queries(s.probs * s.keep, s.d_out),
        dbias=s.bias_slope * s.d_logits,
        dsinks=-s.sink_probs * s.delta,
    )


def gather(arrays: Arrays, **terms: np.ndarray) -> dict[str, np.ndarray]:
    """Heads-first terms in the contract's layout, summed over whatever shares an input."""
    result = {"output": terms["output"].swapaxes(1, 2)}
    result["residual"] = terms["residual"][..., 0].swapaxes(1, 2)
    if "dquery" not in terms:
        return result
    result |= {name: terms[name].swapaxes(1, 2) for name in ("dquery", "dkey", "dvalue")}
    if "bias" in arrays:
        shape = arrays["bias"].shape
        broadcast = tuple(i for i, n in enumerate((1,) * (4 - len(shape)) + shape) if n == 1)
        result["dbias"] = terms["dbias"].sum(broadcast).reshape(shape)
    if "sinks" in arrays:
        result["dsinks"] = terms["dsinks"].sum((0, 2, 3))
    return result
