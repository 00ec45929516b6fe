"""Equinox, whose functions take one example, head and step; `vmap` and `scan` do the rest."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

# The public MultiheadAttention wraps this function in projections that cannot be turned off.
from equinox.nn._attention import dot_product_attention
from jax import Array

from pytest_attn_conformance import attention_impl, lstm_impl


@attention_impl(value_dim=True, unsupported=["gqa", "mqa"], strict=["jvp"], loose=["logits"])
def attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    mask: Array | None = None,
    dropout_rate: float = 0.0,
    dropout_rng: Array | None = None,
) -> Array:
    *batch, T, N, _ = query.shape
    heads = (*batch, N)
    if mask is not None:
        mask = jnp.broadcast_to(mask, (*heads, T, key.shape[-3]))
    rngs = None if dropout_rng is None else jax.random.split(dropout_rng, heads)

    def attend(q: Array, k: Array, v: Array, mask: Array | None, rng: Array | None) -> Array:
        return dot_product_attention(q, k, v, mask, eqx.nn.Dropout(dropout_rate), key=rng)

    mapped = jax.vmap(attend, in_axes=(1, 1, 1, 0, 0), out_axes=1)
    return (jax.vmap(mapped) if batch else mapped)(query, key, value, mask, rngs)


@lstm_impl(strict=["jvp"])
def lstm(
    x: Array, h0: Array, c0: Array, kernel: Array, recurrent_kernel: Array, bias: Array
) -> tuple[Array, Array, Array]:
    """Equinox has only the cell, so lengths, masks and directions are not its to claim."""
    blank = eqx.filter_eval_shape(eqx.nn.LSTMCell, x.shape[-1], h0.shape[-1], key=jax.random.key(0))
    cell = eqx.tree_at(
        lambda cell: (cell.weight_ih, cell.weight_hh, cell.bias),
        blank,
        (kernel.T, recurrent_kernel.T, bias),
    )

    def step(state: Any, inputs: Array) -> tuple[Any, Array]:
        h, c = jax.vmap(cell)(inputs, state)
        return (h, c), h

    (h_n, c_n), y = jax.lax.scan(step, (h0, c0), x.swapaxes(0, 1))
    return y.swapaxes(0, 1), h_n, c_n
