"""A GRU in JAX, to check the suite with."""

import jax
import jax.numpy as jnp
from jax import Array


def gru(
    x: Array,
    h0: Array,
    kernel: Array,
    recurrent_kernel: Array,
    bias: Array,
    *,
    seq_lengths: Array | None = None,
    reverse: bool = False,
) -> tuple[Array, Array]:
    B, T, _ = x.shape
    valid = jnp.arange(T)[:, None] < (jnp.full(B, T) if seq_lengths is None else seq_lengths)

    def step(h: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        x_t, live = inputs
        xr, xz, xn = jnp.split(x_t @ kernel + bias, 3, axis=-1)
        hr, hz, hn = jnp.split(h @ recurrent_kernel, 3, axis=-1)
        reset, keep = jax.nn.sigmoid(xr + hr), jax.nn.sigmoid(xz + hz)
        stepped = (1 - keep) * jnp.tanh(xn + reset * hn) + keep * h
        return jnp.where(live[:, None], stepped, h), jnp.where(live[:, None], stepped, 0)

    h_n, y = jax.lax.scan(step, h0, (x.swapaxes(0, 1), valid), reverse=reverse)
    return y.swapaxes(0, 1), h_n
