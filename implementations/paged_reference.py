"""Paged attention as the contract reads: write the new tokens, gather the pages, then attend.

Axes: Q query rows, B sequences, P pages of L slots, M table entries, S = M x L keys a sequence,
N query heads, K key heads, G = N / K, H head dim, V value dim.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import paged_attention_impl


def scale_of_each_slot(scale: Array, pages: Array) -> Array:
    """[P,L,K,1], from a scalar, [K] or [P,L,K]."""
    return jnp.broadcast_to(scale, pages.shape[:3])[..., None]


def write(pages: Array, scale: Array | None, page: Array, slot: Array, new: Array) -> Array:
    """A row whose page does not exist is not written."""
    if scale is not None:
        new = new.astype(jnp.float32) / scale_of_each_slot(scale, pages)[page, slot]
        whole = jnp.issubdtype(pages.dtype, jnp.integer)
        limits = jnp.iinfo(pages.dtype) if whole else jnp.finfo(pages.dtype)
        new = (new.round() if whole else new).clip(float(limits.min), float(limits.max))
    return pages.at[page, slot].set(new.astype(pages.dtype), mode="drop")


def gather(pages: Array, scale: Array | None, page_table: Array) -> Array:
    """Each sequence's tokens in order, [B,S,K,H] in float32."""
    real = pages.astype(jnp.float32)
    if scale is not None:
        real *= scale_of_each_slot(scale, pages)
    return real[page_table].reshape(len(page_table), -1, *pages.shape[2:])


@paged_attention_impl(
    scales=["tensor", "head", "token", "static"], value_dim=True, strict=["nan-padding"]
)
def paged_attention(
    query: Array,
    key_pages: Array,
    value_pages: Array,
    page_table: Array,
    query_starts: Array,
    key_lengths: Array,
    *,
    scale: float | None = None,
    local_window_size: int | None = None,
    logit_softcap: float | None = None,
    sinks: Array | None = None,
    return_residual: bool = False,
    key_scale: Array | None = None,
    value_scale: Array | None = None,
    new_key: Array | None = None,
    new_value: Array | None = None,
    is_causal: bool = True,
    alibi_slopes: Array | None = None,
    attention_chunk: int | None = None,
    tree_mask: Array | None = None,
) -> Any:
    (Q, N, H), (P, L, K, _), (B, M) = query.shape, key_pages.shape, page_table.shape
    row, S = jnp.arange(Q), M * L
    sequence = (row[:, None] >= query_starts[None, 1:]).sum(1)  # B for a padding row.
    position = key_lengths[sequence] - (query_starts[sequence + 1] - row)

    if new_key is not None and new_value is not None:
        page = jnp.where(sequence < B, page_table[sequence, position // L], P)
        key_pages = write(key_pages, key_scale, page, position % L, new_key)
        value_pages = write(value_pages, value_scale, page, position % L, new_value)

    i, j = position[:, None], jnp.arange(S)
    seen = (sequence < B)[:, None] & (j <= i if is_causal else j < key_lengths[sequence, None])
    if local_window_size is not None:
        seen &= i - j <= local_window_size
    if attention_chunk is not None:
        seen &= i // attention_chunk == j // attention_chunk
    if tree_mask is not None:
        token = j - (key_lengths - jnp.diff(query_starts))[sequence, None]  # Below 0, the prefix.
        seen &= (token < 0) | tree_mask[row[:, None], token]
    # A weight of zero would not stop a NaN in a slot that no query sees.
    needed = jnp.zeros((B, S), bool).at[sequence].max(seen, mode="drop")[..., None, None]
    keys = jnp.where(needed, gather(key_pages, key_scale, page_table), 0)
    values = jnp.where(needed, gather(value_pages, value_scale, page_table), 0)

    # Each product is taken with every sequence, and a row keeps the one with its own.
    grouped = query.astype(jnp.float32).reshape(Q, K, N // K, H)
    logits = jnp.einsum("QKGH,BSKH->BQKGS", grouped, keys)[sequence, row].reshape(Q, N, S)
    logits *= H**-0.5 if scale is None else scale
    if logit_softcap is not None:
        logits = logit_softcap * jnp.tanh(logits / logit_softcap)
    if alibi_slopes is not None:
        logits -= alibi_slopes[:, None] * abs(i - j)[:, None]
    logits = jnp.where(seen[:, None], logits, -jnp.inf)

    # A sink is one more logit in each row, with no value behind it.
    sink = -jnp.inf if sinks is None else sinks.astype(jnp.float32)[:, None]
    largest = jnp.maximum(logits.max(-1, keepdims=True), sink)
    weights = jnp.exp(logits - largest)
    total = weights.sum(-1, keepdims=True) + jnp.exp(sink - largest)
    probs = (weights / total).reshape(Q, K, N // K, S)
    output = jnp.einsum("QKGS,BSKV->BQKGV", probs, values)[sequence, row]

    results = [output.reshape(Q, N, -1).astype(query.dtype)]
    results += [(largest + jnp.log(total))[..., 0]] if return_residual else []
    results += [key_pages, value_pages] if new_key is not None else []
    return tuple(results) if len(results) > 1 else results[0]
