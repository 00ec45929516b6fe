"""Attention as the formula reads: softmax(scale * Q K^T + bias) V over the visible keys.

Axes: B batch, T queries, S keys, N query heads, K key heads, H head dim, V value dim.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import attention_impl


def visible(
    T: int,
    S: int,
    *,
    mask: Array | None = None,
    is_causal: bool = False,
    query_seq_lengths: Array | None = None,
    key_value_seq_lengths: Array | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    causal_alignment: str = "top-left",
    query_offset: int = 0,
    query_segment_ids: Array | None = None,
    key_value_segment_ids: Array | None = None,
) -> Array:
    """Which keys each query sees; broadcasts to [B,N,T,S]. All restrictions apply together."""
    row, key = jnp.arange(T)[:, None], jnp.arange(S)[None, :]
    q_len = T if query_seq_lengths is None else query_seq_lengths[:, None, None, None]
    kv_len = S if key_value_seq_lengths is None else key_value_seq_lengths[:, None, None, None]
    position = row + query_offset + (kv_len - q_len if causal_alignment == "bottom-right" else 0)

    seen = (row < q_len) & (key < kv_len)
    if mask is not None:
        seen &= mask
    if is_causal:
        seen &= key <= position
    if local_window_size is not None:
        window = local_window_size
        left, right = (window, window) if isinstance(window, int) else window
        seen &= (position - left <= key) & (key <= position + right)
    if query_segment_ids is not None and key_value_segment_ids is not None:
        seen &= query_segment_ids[..., None, :, None] == key_value_segment_ids[..., None, None, :]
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
) -> Any:
    """The whole contract, computed in float32. A row that sees no key is zero."""
    T, N, H = query.shape[-3:]
    S, K, _ = key.shape[-3:]
    q = _without_padding(query, query_seq_lengths)
    k, v = (
        _without_padding(x, key_value_seq_lengths).repeat(N // K, axis=-2) for x in (key, value)
    )

    logits = (H**-0.5 if scale is None else scale) * jnp.einsum("...TNH,...SNH->...NTS", q, k)
    if logit_softcap is not None:
        logits = logit_softcap * jnp.tanh(logits / logit_softcap)
    if bias is not None:
        logits += bias.astype(jnp.float32)
    seen = visible(
        T,
        S,
        mask=mask,
        is_causal=is_causal,
        query_seq_lengths=query_seq_lengths,
        key_value_seq_lengths=key_value_seq_lengths,
        local_window_size=local_window_size,
        causal_alignment=causal_alignment,
        query_offset=query_offset,
        query_segment_ids=query_segment_ids,
        key_value_segment_ids=key_value_segment_ids,
    )
    logits = jnp.where(seen, logits, -jnp.inf)

    # A sink is one more logit in each row, with no value behind it.
    sink = -jnp.inf if sinks is None else sinks.astype(jnp.float32)[:, None, None]
    largest = jax.lax.stop_gradient(jnp.maximum(logits.max(-1, keepdims=True), sink))
    largest = jnp.where(jnp.isfinite(largest), largest, 0.0)
    weights = jnp.exp(logits - largest)
    total = weights.sum(-1, keepdims=True) + jnp.exp(sink - largest)
    total = jnp.where(total > 0, total, 1.0)
    probs = weights / total

    if dropout_rate:
        if dropout_rng is None:
            raise ValueError("dropout_rate needs a dropout_rng")
        probs *= jax.random.bernoulli(dropout_rng, 1 - dropout_rate, probs.shape) / (
            1 - dropout_rate
        )
    output = jnp.einsum("...NTS,...SNV->...TNV", probs, v).astype(query.dtype)
    if return_residual:
        return output, (largest + jnp.log(total))[..., 0].swapaxes(-1, -2)
    return output


def _without_padding(x: Array, lengths: Array | None) -> Array:
    """In float32, and zero past the length: a weight of zero would not stop a NaN there."""
    x = x.astype(jnp.float32)
    if lengths is None:
        return x
    return jnp.where((jnp.arange(x.shape[1]) < lengths[:, None])[:, :, None, None], x, 0.0)
