"""Linear attention a chunk at a time, as fast kernels compute it, but all in float32.

The axes are those of `linear_reference`, and C counts the tokens of a chunk.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from pytest_attn_conformance import linear_attention_impl

from .linear_reference import Tokens, by_value_head

C = 32


def step(S: Array, chunk: Tokens) -> tuple[Array, Array]:
    """The chunk's arrays are [B,M,C,...]."""
    q, k, v, log_decay, beta = chunk
    G = jnp.zeros((C, 1)) if log_decay is None else jnp.cumsum(log_decay, -2)
    # What is left at token i of what token j wrote. The mask comes first, or exp would overflow.
    gaps = G[..., :, None, :] - G[..., None, :, :]
    left = jnp.exp(jnp.where(jnp.tri(C, dtype=bool)[..., None], gaps, -jnp.inf))

    def scores(x: Array) -> Array:
        return (x[..., :, None, :] * k[..., None, :, :] * left).sum(-1)

    u = v
    if beta is not None:  # Each token's u depends on the earlier ones: a triangular system.
        unknown = beta * (v - (k * jnp.exp(G)) @ S)
        u = solve_triangular(beta * scores(k), unknown, lower=True, unit_diagonal=True)
    output = (q * jnp.exp(G)) @ S + scores(q) @ u
    return jnp.exp(G[..., -1:, :]).mT * S + (k * left[..., -1, :, :]).mT @ u, output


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
    starts = jnp.array([0, T]) if starts is None else starts
    count = len(starts) - 1
    # Each sequence begins a new chunk. Padding is zero, so it neither decays nor writes.
    chunks = T // C + count
    first = jnp.cumulative_sum(-(-jnp.diff(starts) // C), include_initial=True)
    owner = (jnp.arange(T)[:, None] >= starts[1:]).sum(1)
    places = first[owner] * C + jnp.arange(T) - starts[owner]
    sequences = jnp.zeros(chunks, owner.dtype).at[places // C].set(owner)

    def cut(x: Array) -> Array:
        padded = jnp.zeros((B, chunks * C, *x.shape[2:]), x.dtype).at[:, places].set(x)
        return padded.reshape(B, chunks, C, M, -1).transpose(1, 0, 3, 2, 4)

    def one(states: Array, inputs: tuple[Array, Tokens]) -> tuple[Array, Array]:
        sequence, chunk = inputs
        S, output = step(states[sequence], chunk)
        return states.at[sequence].set(S), output

    tokens = by_value_head((query, key, value, log_decay, beta), scale, normalize_qk)
    states = jnp.zeros((count * B, M, K, V), "float32") if initial_state is None else initial_state
    with jax.default_matmul_precision("highest"):
        states, output = jax.lax.scan(
            one, states.reshape(count, B, M, K, V), (sequences, jax.tree.map(cut, tokens))
        )
    output = output.transpose(1, 0, 3, 2, 4).reshape(B, -1, M, V)[:, places]
    return output.astype(value.dtype), states.reshape(-1, M, K, V)
