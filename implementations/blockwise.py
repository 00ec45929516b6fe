"""Attention as flash kernels compute it: an online softmax over blocks of keys, and a backward
pass that recomputes each block's probabilities from the saved logsumexp.

It shows the algorithm, not its savings: restrictions reach it as one additive [B,N,T,S] array.
Inside, heads come first: q is [B,N,T,H], and k and v are [B,N,S,H].
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import attention_impl

from .reference import within_reach

BLOCK = 64


@attention_impl(strict=["empty-rows"])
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
) -> Any:
    T, N, H = query.shape[-3:]
    S, K, _ = key.shape[-3:]
    q, k, v = (x.astype(jnp.float32).swapaxes(-3, -2) for x in (query, key, value))
    k, v = k.repeat(N // K, axis=-3), v.repeat(N // K, axis=-3)
    i, j = jnp.arange(T)[:, None], jnp.arange(S)
    seen = within_reach(i, j, is_causal, local_window_size) & (True if mask is None else mask)
    for index, lengths in ((i, query_seq_lengths), (j, key_value_seq_lengths)):
        seen &= True if lengths is None else index < lengths[:, None, None, None]
    offsets = jnp.where(seen, 0.0 if bias is None else bias.astype(jnp.float32), -jnp.inf)
    offsets = jnp.broadcast_to(offsets, (*q.shape[:-1], S))

    # Blocks become the leading axis, which the scans run along; the padding keys are never seen.
    out, lse = _flash(
        q * (H**-0.5 if scale is None else scale),
        _blocks(k, -2, 0.0),
        _blocks(v, -2, 0.0),
        _blocks(offsets, -1, -jnp.inf),
    )
    output = out.swapaxes(-3, -2).astype(query.dtype)
    return (
        (output, jax.lax.stop_gradient(lse[..., 0].swapaxes(-1, -2))) if return_residual else output
    )


def _blocks(x: Array, axis: int, fill: float) -> Array:
    axis %= x.ndim
    widths = [(0, -n % BLOCK if i == axis else 0) for i, n in enumerate(x.shape)]
    x = jnp.pad(x, widths, constant_values=fill)
    return jnp.moveaxis(x.reshape(*x.shape[:axis], -1, BLOCK, *x.shape[axis + 1 :]), axis, 0)


@jax.custom_vjp
def _flash(q: Array, ks: Array, vs: Array, offsets: Array) -> tuple[Array, Array]:
    def step(carry: Any, block: tuple[Array, ...]) -> tuple[Any, None]:
        largest, total, weighted = carry
        k, v, offset = block
        logits = q @ k.mT + offset
        new_largest = jnp.maximum(largest, logits.max(-1, keepdims=True))
        weights, rescale = jnp.exp(logits - new_largest), jnp.exp(largest - new_largest)
        total = rescale * total + weights.sum(-1, keepdims=True)
        return (new_largest, total, rescale * weighted + weights @ v), None

    # The running maximum starts finite, so that a block with no visible key gives 0, not NaN.
    rows = jnp.zeros_like(q[..., :1])
    start = (rows + jnp.finfo(jnp.float32).min, rows, jnp.zeros_like(q))
    (largest, total, weighted), _ = jax.lax.scan(step, start, (ks, vs, offsets))
    total = jnp.where(total > 0, total, 1.0)
    return weighted / total, largest + jnp.log(total)


def _forward(*operands: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    out, lse = _flash(*operands)
    return (out, lse), (*operands, out, lse)


def _backward(saved: tuple[Array, ...], cotangents: tuple[Array, Array]) -> tuple[Array, ...]:
    q, ks, vs, offsets, out, lse = saved
    d_out, _ = cotangents
    delta = (d_out * out).sum(-1, keepdims=True)

    def step(dq: Array, block: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        k, v, offset = block
        probs = jnp.exp(q @ k.mT + offset - lse)
        d_logits = probs * (d_out @ v.mT - delta)
        return dq + d_logits @ k, (d_logits.mT @ q, probs.mT @ d_out, d_logits)

    dq, per_block = jax.lax.scan(step, jnp.zeros_like(q), (ks, vs, offsets))
    return dq, *per_block


_flash.defvjp(_forward, _backward)
