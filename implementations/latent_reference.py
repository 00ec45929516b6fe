"""Latent attention: all heads share one cache, and a value is the start of its key.

Axes: Q query rows, B sequences, S keys a sequence, N query heads, H = 512 latent channels and 64
rotary ones, V the latent channels.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import paged_attention_impl

H, V = 576, 512


@jax.jit
def attend(
    query: Array, cache: Array, sequence: Array, position: Array, scale: float
) -> tuple[Array, Array]:
    """A row at a time, so that the cache [B,S,H] is copied for no row and no head."""

    def one_row(row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        q, b, i = row
        keys, values = cache[b], cache[b, :, :V]
        logits = jnp.where(jnp.arange(len(keys)) <= i, scale * (q @ keys.T), -jnp.inf)  # [N,S]
        return jax.nn.softmax(logits) @ values, jax.nn.logsumexp(logits, axis=-1)

    return jax.lax.map(one_row, (query, sequence, position))


@paged_attention_impl(latent=[(H, V)], cache_dtypes=["float8_e4m3fn"], scales=["tensor"])
def paged_attention(
    query: Array,
    key_pages: Array,
    value_pages: None,
    page_table: Array,
    query_starts: Array,
    key_lengths: Array,
    *,
    scale: float = H**-0.5,
    return_residual: bool = False,
    key_scale: Array | float = 1.0,
) -> Any:
    row = jnp.arange(len(query))
    sequence = (row[:, None] >= query_starts[None, 1:]).sum(1)
    position = key_lengths[sequence] - (query_starts[sequence + 1] - row)

    cache = key_scale * key_pages[page_table].reshape(len(page_table), -1, H).astype(jnp.float32)
    # A weight of zero would not stop a NaN in an unused slot.
    cache = jnp.where((jnp.arange(cache.shape[1]) < key_lengths[:, None])[..., None], cache, 0)
    output, residual = attend(query.astype(jnp.float32), cache, sequence, position, scale)
    return (output.astype(query.dtype), residual) if return_residual else output.astype(query.dtype)
