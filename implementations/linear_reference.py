"""Linear attention that reads like the formula, a token at a time and a chunk at a time.

Axes: B batch, T tokens, N key heads, M value heads, K key size, V value size, C tokens of a chunk.
Both compute in float32, and keep one state for each packed sequence.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from pytest_attn_conformance import linear_attention_impl

CHUNK = 32
Tokens = tuple[Array, Array, Array, Array, Array | None]
"""q, k, v, log_decay and beta. Each is [B,M,C,...], with one channel if it has none."""
Results = tuple[Array, Array]


def token_step(S: Array, tokens: Tokens) -> Results:
    """A chunk of one token."""
    q, k, v, g, beta = tokens
    D = jnp.exp(g).mT * S
    u = v if beta is None else beta * (v - k @ D)
    S = D + k.mT @ u
    return S, q @ S


def chunk_step(S: Array, tokens: Tokens) -> Results:
    q, k, v, g, beta = tokens
    G, earlier = jnp.cumsum(g, -2), jnp.tri(g.shape[-2], dtype=bool)[..., None]
    # What is left at token i of what token j wrote. The mask comes first, or exp would overflow.
    left = jnp.exp(jnp.where(earlier, G[..., :, None, :] - G[..., None, :, :], -jnp.inf))

    def scores(x: Array) -> Array:
        return (x[..., :, None, :] * k[..., None, :, :] * left).sum(-1)

    u = v
    if beta is not None:  # Each u depends on the earlier ones, which is a triangular system.
        rest = beta * (v - (k * jnp.exp(G)) @ S)
        u = solve_triangular(beta * scores(k), rest, lower=True, unit_diagonal=True)
    output = (q * jnp.exp(G)) @ S + scores(q) @ u
    return jnp.exp(G[..., -1:, :]).mT * S + (k * left[..., -1, :, :]).mT @ u, output


def in_chunks(C: int, step: Callable[[Array, Tokens], Results]) -> Callable[..., Results]:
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
    ) -> Results:
        (B, T, N, K), (M, V) = key.shape, value.shape[2:]
        q, k = (x.astype("float32") for x in (query, key))
        if normalize_qk:
            q, k = (x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
        q, k = (jnp.repeat(x, M // N, 2) for x in (q * (K**-0.5 if scale is None else scale), k))
        g = jnp.zeros((B, T, M)) if log_decay is None else log_decay
        sequence, rows, places = _chunks(T, C, starts)

        def cut(x: Array) -> Array:
            """As [chunks,B,M,C,...]. Padding is zero, so it neither decays nor writes."""
            x = x.astype("float32").reshape(B, T, M, -1)
            return x.at[:, rows].get(mode="fill", fill_value=0).transpose(1, 0, 3, 2, 4)

        def one(states: Array, chunk: tuple[Array, Tokens]) -> Results:
            S, output = step(states[chunk[0]], chunk[1])
            return states.at[chunk[0]].set(S), output

        count = 1 if starts is None else len(starts) - 1
        states = jnp.zeros((count * B, M, K, V)) if initial_state is None else initial_state
        chunks = sequence, jax.tree.map(cut, (q, k, value, g, beta))
        with jax.default_matmul_precision("highest"):
            states, output = jax.lax.scan(one, states.reshape(count, B, M, K, V), chunks)
        output = output.transpose(1, 0, 3, 2, 4).reshape(B, -1, M, V)[:, places]
        return output.astype(value.dtype), states.reshape(-1, M, K, V)

    return linear_attention


def _chunks(T: int, C: int, starts: Array | None) -> tuple[Array, Array, Array]:
    """Each sequence starts a new chunk. This gives each chunk's sequence, its tokens' rows (T for
    padding), and each token's place among those."""
    starts = jnp.array([0, T]) if starts is None else starts
    count = T if C == 1 else T // C + len(starts) - 1
    first = jnp.cumulative_sum(-(-jnp.diff(starts) // C), include_initial=True)
    owner = (jnp.arange(T)[:, None] >= starts[1:]).sum(1)
    places = first[owner] * C + jnp.arange(T) - starts[owner]
    rows = jnp.full(count * C, T).at[places].set(jnp.arange(T))
    sequence = jnp.zeros(count, int).at[places // C].set(owner)
    return sequence, rows.reshape(count, C), places


recurrent = in_chunks(1, token_step)
chunked = in_chunks(CHUNK, chunk_step)
