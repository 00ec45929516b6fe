"""Correct attention, built and rounded in the ways that real kernels build and round it."""

from dataclasses import replace

import numpy as np

from .attention_model import F32, FLASH, LOWEST, gradients, heads_first, read, restrict, results
from .steps import rounded

LOG2E = F32(np.log2(np.e))
HALF_PRODUCTS = dict.fromkeys(("factors", "factors_again", "d_scores", "saved_out"), rounded)
SCALED_QUERY = {
    "scores": lambda x, s: s.rounded(s.q * s.scale) @ s.k.mT,
    "dk": lambda x, s: s.d_scores.mT @ s.rounded(s.q * s.scale),
}


def kernel(attend):
    """A model of `attend(s)`, which sets `out` and `lse` and returns its backward pass."""

    def forward(s):
        read(s)
        restrict(s)
        s.backward = attend(s)
        s.residual = s.lse
        return results(s)

    def backward(s):
        s.backward(heads_first(s.cotangents["output"]))
        return gradients(s)

    return replace(FLASH, forward=forward, backward=backward, when="!softcap+!sinks+!dropout")


def nonzero(total):
    return np.where(total > 0, total, 1)


@kernel
def base_two(s):
    """Last block first, the maximum updated only when it grows by 8, the total by the matmul."""
    logits = np.where(s.seen, (s.q @ s.k.mT) * (s.scale * LOG2E) + s.bias * LOG2E, -np.inf)
    values = np.concatenate([s.v, np.ones_like(s.v[..., :1])], -1)
    largest, sums = LOWEST, 0
    for start in reversed(range(0, s.S, 32)):
        block = slice(start, start + 32)
        peak = logits[..., block].max(-1, keepdims=True)
        peak = np.where(peak > largest + 8, peak, largest)
        weights = s.rounded(np.exp2(logits[..., block] - peak))
        largest, sums = peak, sums * np.exp2(largest - peak) + weights @ values[:, :, block]
    total = nonzero(sums[..., -1:])
    lse = largest + np.log2(total)
    s.out, s.lse = sums[..., :-1] * (1 / total), lse / LOG2E

    def backward(d_out):
        probs = np.exp2(logits - lse)
        s.d_logits = probs * (d_out @ s.v.mT - (d_out * s.rounded(s.out)).sum(-1, keepdims=True))
        d_scores = s.rounded(s.d_logits * s.scale)
        s.dq, s.dk, s.dv = d_scores @ s.k, d_scores.mT @ s.q, s.rounded(probs).mT @ d_out

    return backward


@kernel
def split_keys(s):
    """Four shares of the keys, whose outputs and gradients are rounded before they are merged."""
    logits = np.where(s.seen, s.q @ (s.k * F32(s.scale)).mT + s.bias, -np.inf)
    shares = [slice(start, start + -(-s.S // 4)) for start in range(0, s.S, -(-s.S // 4))]
    outs, lses = [], []
    for share in shares:
        largest = logits[..., share].max(-1, keepdims=True, initial=LOWEST)
        weights = np.exp(logits[..., share] - largest)
        total = nonzero(weights.sum(-1, keepdims=True))
        outs.append(s.rounded(weights @ s.v[:, :, share] / total))
        lses.append(largest + np.log(total))
    s.lse = np.logaddexp.reduce(lses)
    s.out = sum(out * np.exp(lse - s.lse) for out, lse in zip(outs, lses, strict=True))

    def backward(d_out):
        probs = np.exp(logits - s.lse)
        s.d_logits = probs * (d_out @ s.v.mT - (d_out * s.out).sum(-1, keepdims=True))
        d_scores = s.d_logits * s.scale
        s.dq = sum(s.rounded(d_scores[..., share] @ s.k[:, :, share]) for share in shares)
        s.dk, s.dv = s.rounded(d_scores.mT @ s.q), s.rounded(probs.mT @ d_out)

    return backward


def _term_by_term(a, b):
    total = np.zeros((*a.shape[:-1], b.shape[-1]), F32)
    for i in range(b.shape[-2]):
        total += a[..., :, i, None] * b[..., None, i, :]
    return total


@kernel
def sequential(s):
    """Every sum runs through one float32 accumulator, the order with the largest error."""
    logits = np.where(s.seen, s.scale * _term_by_term(s.q, s.k.mT) + s.bias, -np.inf)
    largest = logits.max(-1, keepdims=True, initial=LOWEST)
    weights = np.exp(logits - largest)
    total = nonzero(weights.cumsum(-1)[..., -1:])
    probs = weights / total
    s.out, s.lse = _term_by_term(probs, s.v), largest + np.log(total)

    def backward(d_out):
        d_probs = _term_by_term(d_out, s.v.mT)
        s.d_logits = probs * (d_probs - (probs * d_probs).cumsum(-1)[..., -1:])
        s.dq = s.scale * _term_by_term(s.d_logits, s.k)
        s.dk = s.scale * _term_by_term(s.d_logits.mT, s.q)
        s.dv = _term_by_term(probs.mT, d_out)

    return backward


@kernel
def additive_mask(s):
    """Unfused, with each matmul's operands rounded. A row with no key is the mean of the values."""
    hidden = np.where(s.seen, F32(0), F32(0.7) * LOWEST)
    logits = np.maximum(s.scale * (s.q @ s.k.mT) + s.bias + hidden, F32(0.7) * LOWEST)
    largest = logits.max(-1, keepdims=True)
    weights = np.exp(logits - largest)
    total = weights.sum(-1, keepdims=True)
    probs = weights / total
    s.out, s.lse = s.rounded(probs) @ s.v * s.in_rows, largest + np.log(total)

    def backward(d_out):
        d_out = d_out * s.in_rows
        d_probs = s.rounded(d_out @ s.v.mT)
        s.d_logits = probs * (d_probs - (probs * d_probs).sum(-1, keepdims=True))
        d_scores = s.rounded(s.d_logits * s.scale)
        s.dq, s.dk, s.dv = d_scores @ s.k, d_scores.mT @ s.q, s.rounded(probs).mT @ d_out

    return backward


CORRECT = {
    "online softmax in float32": FLASH,
    "half-precision probabilities and dS, delta from the rounded output": FLASH.but(
        **HALF_PRODUCTS
    ),
    "query scaled, then rounded": FLASH.but(**SCALED_QUERY),
    "all of those roundings together": FLASH.but(**HALF_PRODUCTS, **SCALED_QUERY),
    "base-2 exponent, lazy rescaling": base_two,
    "split keys, rounded shares": split_keys,
    "sequential sums": sequential.but(f"float32+{sequential.when}"),
    "unfused, additive mask": additive_mask,
}
