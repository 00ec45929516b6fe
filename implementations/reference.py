"""Attention as the formula reads: softmax(scale * Q K^T + bias) V over the visible keys.

Axes: B batch, T queries, S keys, N query heads, K key heads, H head dim, V value dim.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import attention_impl


def within_reach(
    i: Array,
    j: Array,
    is_causal: bool,
    window: int | tuple[int, int] | None,
    chunk: int | None = None,
) -> Array:
    """Whether a query at position i sees a key at position j."""
    seen = (j <= i) | (not is_causal)
    if window is not None:
        left, right = (window, window) if isinstance(window, int) else window
        seen &= (i - left <= j) & (j <= i + right)
    if chunk is not None:
        seen &= i // chunk == j // chunk
    return seen


@attention_impl(value_dim=True, strict=["empty-rows", "nan-padding", "jvp"])
def attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    bias: Array | None = None,
    mask: Array | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: Array | None = None,
    key_value_seq_lengths: Array | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    return_residual: bool = False,
    causal_alignment: str = "top-left",
    query_offset: int = 0,
    query_segment_ids: Array | None = None,
    key_value_segment_ids: Array | None = None,
    logit_softcap: float | None = None,
    sinks: Array | None = None,
    dropout_rate: float = 0.0,
    dropout_rng: Array | None = None,
    alibi_slopes: Array | None = None,
    attention_chunk: int | None = None,
) -> Any:
    """The whole contract, computed in float32. A row that sees no key is zero."""
    T, N, H = query.shape[-3:]
    S, K, _ = key.shape[-3:]
    q = _without_padding(query, query_seq_lengths)
    k, v = (
        _without_padding(x, key_value_seq_lengths).repeat(N // K, axis=-2) for x in (key, value)
    )

    row, j = jnp.arange(T)[:, None], jnp.arange(S)[None, :]
    q_len = T if query_seq_lengths is None else query_seq_lengths[:, None, None, None]
    kv_len = S if key_value_seq_lengths is None else key_value_seq_lengths[:, None, None, None]
    i = row + query_offset + (kv_len - q_len if causal_alignment == "bottom-right" else 0)

    # All restrictions apply together.
    seen = (row < q_len) & (j < kv_len)
    seen &= within_reach(i, j, is_causal, local_window_size, attention_chunk)
    if mask is not None:
        seen &= mask
    if query_segment_ids is not None and key_value_segment_ids is not None:
        seen &= query_segment_ids[..., None, :, None] == key_value_segment_ids[..., None, None, :]

    logits = (H**-0.5 if scale is None else scale) * jnp.einsum("...TNH,...SNH->...NTS", q, k)
    if logit_softcap is not None:
        logits = logit_softcap * jnp.tanh(logits / logit_softcap)
    if bias is not None:
        logits += bias.astype(jnp.float32)
    if alibi_slopes is not None:
        logits -= alibi_slopes[:, None, None] * abs(i - j)
    logits = jnp.where(seen, logits, -jnp.inf)

    # A sink is one more logit in each row, with no value behind it.
    sink = -jnp.inf if sinks is None else sinks.astype(jnp.float32)[:, None, None]
    largest = jax.lax.stop_gradient(jnp.maximum(logits.max(-1, keepdims=True), sink))
    largest = jnp.where(jnp.isfinite(largest), largest, 0.0)
    weights = jnp.exp(logits - largest)
    total = weights.sum(-1, keepdims=True) + jnp.exp(sink - largest)
    probs = weights / jnp.where(total > 0, total, 1.0)

    if dropout_rate:
        if dropout_rng is None:
            raise ValueError("dropout_rate needs a dropout_rng")
        probs *= jax.random.bernoulli(dropout_rng, 1 - dropout_rate, probs.shape) / (
            1 - dropout_rate
        )
    output = jnp.einsum("...NTS,...SNV->...TNV", probs, v).astype(query.dtype)
    if return_residual:
        residual = jnp.where(
            total == 0, -jnp.inf, largest + jnp.log(jnp.where(total > 0, total, 1))
        )
        return output, residual[..., 0].swapaxes(-1, -2)
    return output


def _without_padding(x: Array, lengths: Array | None) -> Array:
    """In float32, and zero past the length: a weight of zero would not stop a NaN there."""
    x = x.astype(jnp.float32)
    if lengths is None:
        return x
    return jnp.where((jnp.arange(x.shape[1]) < lengths[:, None])[:, :, None, None], x, 0.0)
