"""Linear attention that reads like the formula, a token at a time in float32.

Axes: B batch, T tokens, N key heads, M value heads, K key size, V value size.
"""

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import linear_attention_impl

Tokens = tuple[Array, Array, Array, Array | None, Array | None]
"""q, k, v, log_decay and beta. Each is [B,T,M,...], with one channel if it has none."""


def by_value_head(tokens: Tokens, scale: float | None, normalize_qk: bool) -> Tokens:
    """In float32, with the scale in the query."""
    (B, T, N, K), M = tokens[1].shape, tokens[2].shape[2]
    q, k, *rest = jax.tree.map(lambda x: x.astype("float32"), tokens)
    if normalize_qk:
        q, k = (x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
    q, k = (jnp.repeat(x, M // N, 2) for x in (q * (K**-0.5 if scale is None else scale), k))
    v, log_decay, beta = jax.tree.map(lambda x: x.reshape(B, T, M, -1), rest)
    return q, k, v, log_decay, beta


def step(S: Array, token: Tokens) -> tuple[Array, Array]:
    q, k, v, log_decay, beta = token
    D = S if log_decay is None else jnp.exp(log_decay)[..., None] * S
    u = v if beta is None else beta * (v - (k[..., None] * D).sum(-2))
    S = D + k[..., None] * u[..., None, :]
    return S, (q[..., None] * S).sum(-2)


@linear_attention_impl(decays=["head", "channel"], strict=["jvp"])
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    log_decay: Array | None = None,
    beta: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    normalize_qk: bool = False,
    starts: Array | None = None,
) -> tuple[Array, Array]:
    (B, T, M, V), K = value.shape, key.shape[-1]
    tokens = by_value_head((query, key, value, log_decay, beta), scale, normalize_qk)
    tokens = jax.tree.map(lambda x: x.swapaxes(0, 1), tokens)
    count = B if starts is None else len(starts) - 1
    states = jnp.zeros((count, M, K, V), "float32") if initial_state is None else initial_state

    def packed_step(states: Array, inputs: tuple[Array, Tokens]) -> tuple[Array, Array]:
        sequence, token = inputs
        S, output = step(jax.lax.dynamic_slice_in_dim(states, sequence, 1), token)
        return jax.lax.dynamic_update_slice_in_dim(states, S, sequence, 0), output

    if starts is None:
        states, output = jax.lax.scan(step, states, tokens)
    else:
        sequences = (jnp.arange(T)[:, None] >= starts[1:]).sum(1)
        states, output = jax.lax.scan(packed_step, states, (sequences, tokens))
    return output.swapaxes(0, 1).astype(value.dtype), states
