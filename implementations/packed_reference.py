"""Packed sequences: dense attention, with a mask that keeps each sequence to itself.

Axes: Q query rows, R key rows, B sequences, N query heads, K key heads, H head dim.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import attention_impl

from . import reference


def in_sequences(starts: Array, rows: int) -> tuple[Array, Array, Array]:
    """Each row's sequence, its place in that, and that sequence's length. Padding has length 0."""
    row = jnp.arange(rows)
    sequence = (row[:, None] >= starts[None, 1:]).sum(1)
    return sequence, row - starts[sequence], jnp.diff(starts, append=starts[-1:])[sequence]


@attention_impl(layout="packed", value_dim=True, strict=["empty-rows", "nan-padding", "jvp"])
def attention(
    query: Array,
    key: Array,
    value: Array,
    query_starts: Array,
    key_value_starts: Array,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    local_window_size: int | tuple[int, int] | None = None,
    return_residual: bool = False,
    causal_alignment: str = "top-left",
    query_offset: int = 0,
    logit_softcap: float | None = None,
    sinks: Array | None = None,
    dropout_rate: float = 0.0,
    dropout_rng: Array | None = None,
    alibi_slopes: Array | None = None,
    attention_chunk: int | None = None,
) -> Any:
    of_query, i, q_len = (x[:, None] for x in in_sequences(query_starts, len(query)))
    of_key, j, kv_len = (x[None, :] for x in in_sequences(key_value_starts, len(key)))
    position = i + query_offset + (kv_len - q_len if causal_alignment == "bottom-right" else 0)

    seen = (of_query == of_key) & (i < q_len) & (j < kv_len)
    seen &= reference.within_reach(position, j, is_causal, local_window_size, attention_chunk)

    # A weight of zero would not stop the NaN of another sequence, or of the padding. So it is taken
    # out, and given back to the queries that it belongs to.
    own, keys, values = (jnp.isnan(x).any((1, 2)) for x in (query, key, value))
    spoilt = (seen & (own[:, None] | keys | values)).any(1)
    results = reference.attention(
        *(jnp.where(jnp.isnan(x), 0, x) for x in (query, key, value)),
        mask=seen,
        bias=None if alibi_slopes is None else -alibi_slopes[:, None, None] * abs(position - j),
        scale=scale,
        return_residual=return_residual,
        logit_softcap=logit_softcap,
        sinks=sinks,
        dropout_rate=dropout_rate,
        dropout_rng=dropout_rng,
    )
    return jax.tree.map(lambda x: jnp.where(spoilt, jnp.nan, x.T).T, results)
