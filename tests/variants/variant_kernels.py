"""NumPy kernels with two options that the contract lacks, and ways to get them wrong."""

from itertools import pairwise

import numpy as np

from pytest_attn_conformance import Option

OPTIONS = {
    "step": Option([2, 3], sees=lambda step, head, query, key: (query - key) % step == 0),
    "decay": Option([0.25], bias=lambda x, head, query, key: -x * (head % 4) * abs(query - key)),
}


def attend(q, k, v, first, causal, step, decay, fault=None):
    """One sequence, whose first query stands at `first`."""
    (T, N, H), (S, K, _) = q.shape, k.shape
    head = np.arange(N) // (N // K if fault == "key head" else 1)
    i, j = first * (fault != "unaligned") + np.arange(T)[:, None], np.arange(S)
    seen = (j <= first + np.arange(T)[:, None]) | (not causal)
    if step and not {"not with decay": decay, "not with groups": N > K}.get(fault):
        seen &= (i - j) % (step + (fault == "longer step")) == 0
    q, k, v = (x.astype(float).swapaxes(0, 1).repeat(N // x.shape[1], 0) for x in (q, k, v))
    logits = q @ k.swapaxes(1, 2) * H**-0.5 - (decay or 0) * (head % 4)[:, None, None] * abs(i - j)
    logits = np.where(seen, logits, -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True, initial=-1e300))
    return (weights / weights.sum(-1, keepdims=True).clip(1e-300) @ v).swapaxes(0, 1)


def dense(fault=None):
    def kernel(q, k, v, *, is_causal=False, query_offset=0, step=None, decay=None):
        options = query_offset, is_causal, step, decay, fault
        return np.stack([attend(*x, *options) for x in zip(q, k, v, strict=True)]).astype(q.dtype)

    return kernel


def packed(fault=None):
    def kernel(
        q, k, v, starts, key_starts, *, is_causal=False, query_offset=0, step=None, decay=None
    ):
        output, options = np.zeros_like(q), (query_offset, is_causal, step, decay, fault)
        for (a, b), (c, d) in zip(pairwise(starts), pairwise(key_starts), strict=True):
            output[a:b] = attend(q[a:b], k[c:d], v[c:d], *options)
        return output

    return kernel


def paged(fault=None):
    def kernel(q, key_pages, value_pages, table, starts, lengths, *, step=None, decay=None):
        output, L = np.zeros_like(q), key_pages.shape[1]
        for (a, b), pages, S in zip(pairwise(starts), table, lengths, strict=True):
            k, v = (x[pages[np.arange(S) // L], np.arange(S) % L] for x in (key_pages, value_pages))
            output[a:b] = attend(q[a:b], k, v, S - (b - a), True, step, decay, fault)
        return output

    return kernel
