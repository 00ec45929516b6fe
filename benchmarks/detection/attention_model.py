"""Flash attention in float32, with every option of the contract and a name for each step.

Heads come first: q is [B,N,T,H], k and v are [B,N,S,H], and the logits are [B,N,T,S].
"""

import jax
import numpy as np

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.operators.attention.declaration import KEYWORDS

from .steps import Model

BLOCK = 64
F32 = np.float32
LOWEST = np.finfo(F32).min
WORDS = {
    "bias": "bias",
    "mask": "mask",
    "scale": "scale",
    "query_seq_lengths": "qlen",
    "key_value_seq_lengths": "kvlen",
    "local_window_size": "window",
    "return_residual": "residual",
    "causal_alignment": "bottom-right",
    "query_offset": "offset",
    "query_segment_ids": "segments",
    "logit_softcap": "softcap",
    "sinks": "sinks",
    "dropout_rate": "dropout",
}


def facts(given):
    (T, N, _), (S, K, _) = given["query"].shape[-3:], given["key"].shape[-3:]
    holds = {
        given["query"].dtype.name: True,
        "half": given["query"].dtype.itemsize == 2,
        "causal": given.get("is_causal"),
        "gqa": 1 < K < N,
        "mqa": K == 1,
        "decode": T == 1,
        "tall": T > S,
        "wide": T < S,
        "blocks": max(T, S) > BLOCK,
        "unbatched": given["query"].ndim == 3,
        "value-dim": given["value"].shape[-1] != given["key"].shape[-1],
    }
    return [w for w, true in holds.items() if true] + [w for k, w in WORDS.items() if k in given]


def four_axes(x):
    return np.reshape(x, (1,) * (4 - np.ndim(x)) + np.shape(x))


def floor_to(index, size=BLOCK):
    return index // size * size


def tile_position(s, rows=BLOCK):
    """Where the first query of each row's tile stands."""
    return s.position - s.row % rows


def heads_first(x):
    return four_axes(x).astype(F32).swapaxes(1, 2)


def read(s):
    given = s.given
    s.dtype = given["query"].dtype
    s.query, s.key, s.value = (heads_first(given[name]) for name in ("query", "key", "value"))
    s.B, s.N, s.T, s.H = s.query.shape
    s.K, s.S, s.V = s.value.shape[1:]
    s.key_head = np.arange(s.N) // (s.N // s.K)
    s.value_head = s.key_head
    s.scale = given.get("scale", s.H**-0.5)
    s.bias = four_axes(given.get("bias", F32(0))).astype(F32)
    s.cap = given.get("logit_softcap")
    s.sinks = given.get("sinks", np.full(s.N, -np.inf)).astype(F32)[None, :, None, None]
    s.q, s.k, s.v = s.query, s.key[:, s.key_head], s.value[:, s.value_head]


def restrict(s):
    given = s.given
    s.row, s.col = np.arange(s.T)[:, None], np.arange(s.S)[None]
    s.q_len = given.get("query_seq_lengths", np.full(s.B, s.T)).reshape(-1, 1, 1, 1)
    s.kv_len = given.get("key_value_seq_lengths", np.full(s.B, s.S)).reshape(-1, 1, 1, 1)
    s.offset = given.get("query_offset", 0)
    s.shift = s.kv_len - s.q_len if "causal_alignment" in given else 0
    s.position = s.row + s.offset + s.shift
    s.is_causal = given.get("is_causal", False)
    s.window = given.get("local_window_size")
    s.left, s.right = np.broadcast_to(10**6 if s.window is None else s.window, 2)
    s.q_ids = given.get("query_segment_ids", np.ones(s.T)).reshape(-1, 1, s.T, 1)
    s.kv_ids = given.get("key_value_segment_ids", np.ones(s.S)).reshape(-1, 1, 1, s.S)

    s.mask = four_axes(given.get("mask", True))
    s.in_rows, s.in_keys = s.row < s.q_len, s.col < s.kv_len
    s.past = (s.col <= s.position) | (not s.is_causal)
    s.near = (s.position - s.left <= s.col) & (s.col <= s.position + s.right)
    s.together = s.q_ids == s.kv_ids
    seen = s.in_rows & s.in_keys & s.past & s.near & s.together & s.mask
    s.seen = np.broadcast_to(seen, (s.B, s.N, s.T, s.S))


def uniform(seed, shape):
    return np.random.default_rng(int(seed)).random(shape, F32)


def forward(s):
    read(s)
    restrict(s)
    s.scores = s.scale * (s.q @ s.k.mT)
    s.capped = s.cap * np.tanh(s.scores / s.cap) if s.cap else s.scores
    s.biased = s.capped + s.bias
    s.logits = np.where(s.seen, s.biased, -np.inf)
    s.rate = s.given.get("dropout_rate", 0.0)
    s.seed = s.given.get("dropout_rng", 0)
    s.keep = uniform(s.seed, s.logits.shape) >= s.rate if s.rate else np.True_
    s.boost = 1 / (1 - s.rate)
    s.dropped = np.broadcast_to(s.keep * F32(s.boost), s.logits.shape)

    s.start = np.maximum(s.sinks, LOWEST)
    s.sink_weight = np.exp(s.sinks - s.start)
    s.largest, s.total, s.sum = s.start, s.sink_weight, np.zeros((s.B, s.N, s.T, s.V), F32)
    s.blocks = [slice(i, i + BLOCK) for i in range(0, s.S, BLOCK)]
    for block in s.blocks:
        s.block = block
        s.peak = np.maximum(s.largest, s.logits[..., s.block].max(-1, keepdims=True))
        s.weights = np.exp(s.logits[..., s.block] - s.peak)
        s.rescale = np.exp(s.largest - s.peak)
        s.old_sum = s.rescale * s.sum
        s.factors = s.weights * s.dropped[..., s.block]
        s.total = s.rescale * s.total + s.weights.sum(-1, keepdims=True)
        s.sum = s.old_sum + s.factors @ s.v[:, :, s.block]
        s.largest = s.peak
    s.divisor = np.where(s.total > 0, s.total, 1)
    s.out = s.sum / s.divisor
    s.lse = s.largest + np.log(s.divisor)
    s.residual = s.lse
    return results(s)


def results(s):
    shape = s.given["query"].shape[:-1]
    s.output = s.out.swapaxes(1, 2).reshape(*shape, -1).astype(s.dtype)
    if not s.given.get("return_residual"):
        return {"output": s.output}
    return {"output": s.output, "residual": s.residual.swapaxes(1, 2).reshape(shape).astype(F32)}


def backward(s):
    s.d_out = heads_first(s.cotangents["output"])
    s.saved_lse, s.saved_out, s.saved_dropped = s.lse, s.out, s.dropped
    s.seen_again, s.biased_again = s.seen, s.biased
    s.probs = np.exp(np.where(s.seen_again, s.biased_again, -np.inf) - s.saved_lse)
    s.d_probs = s.saved_dropped * (s.d_out @ s.v.mT)
    s.delta = (s.d_out * s.saved_out).sum(-1, keepdims=True)
    s.d_logits = s.probs * (s.d_probs - s.delta)
    s.slope = 1 - np.tanh(s.scores / s.cap) ** 2 if s.cap else 1
    s.d_scores = s.d_logits * s.slope
    s.factors_again = s.probs * s.saved_dropped
    s.dq = s.scale * (s.d_scores @ s.k)
    s.dk = s.scale * (s.d_scores.mT @ s.q)
    s.dv = s.factors_again.mT @ s.d_out
    s.d_sinks = -np.exp(s.sinks - s.saved_lse) * s.delta
    return gradients(s)


def gradients(s):
    """In the arguments' shapes, summed over whatever shares an argument."""
    given = s.given
    s.owner = (s.key_head == np.arange(s.K)[:, None]).astype(F32)
    s.d_key, s.d_value = (np.einsum("KN,BNSH->BSKH", s.owner, d) for d in (s.dk, s.dv))
    found = {"query": s.dq.swapaxes(1, 2), "key": s.d_key, "value": s.d_value}
    if "bias" in given:
        s.shared = tuple(i for i, n in enumerate(four_axes(given["bias"]).shape) if n == 1)
        s.d_bias = s.d_logits.sum(s.shared, keepdims=True)
        found["bias"] = s.d_bias
    if "sinks" in given:
        found["sinks"] = s.d_sinks.sum((0, 2, 3))
    return {name: x.reshape(given[name].shape) for name, x in found.items()}


def declare(function, claims=tuple(KEYWORDS), **declared):
    @attention_impl(keywords={word: word for word in claims}, value_dim=True, **declared)
    def attention(query, key, value, **options):
        if "dropout_rng" in options:
            options["dropout_rng"] = jax.random.key_data(options["dropout_rng"])[-1]
        arrays = {n: options.pop(n) for n in list(options) if isinstance(options[n], jax.Array)}
        found = function({"query": query, "key": key, "value": value, **arrays}, options)
        return (found["output"], found["residual"]) if "residual" in found else found["output"]

    return attention


FLASH = Model(forward, backward, facts, declare)
