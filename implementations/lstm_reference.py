"""An LSTM that reads like the formula. Axes: B batch, T steps, I inputs, H hidden units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid

from pytest_attn_conformance import lstm_impl

Activation = Callable[[Array], Array]
State = tuple[Array, Array]
Results = tuple[Array, Array, Array]


@lstm_impl(stacked=True, strict=["jvp"])
def lstm(
    x: Array,
    h0: Array,
    c0: Array,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    *,
    seq_lengths: Array | None = None,
    mask: Array | None = None,
    reverse: bool = False,
    bidirectional: bool = False,
    activation: Activation = jnp.tanh,
    recurrent_activation: Activation = sigmoid,
    unroll: int | bool = 1,
) -> Results:
    """Returns (y, h_n, c_n); y is zero at padded steps.

    In the stacked form the states are [layers * directions, B, H], and the weights are lists with
    an array for each layer and direction.
    """
    B, T, _ = x.shape
    valid = jnp.ones((B, T), bool) if mask is None else mask
    if seq_lengths is not None:
        valid = valid & (jnp.arange(T) < seq_lengths[:, None])

    def scan(x: Array, state: State, W: Array, U: Array, b: Array | None, reverse: bool) -> Results:
        def step(state: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
            (h, c), (x_t, valid_t) = state, inputs
            z = x_t @ W + h @ U
            i, f, g, o = jnp.split(z if b is None else z + b[None], 4, axis=-1)
            new_c = recurrent_activation(f) * c + recurrent_activation(i) * activation(g)
            new_h = recurrent_activation(o) * activation(new_c)
            # A padded step leaves the state as it is.
            state = jnp.where(valid_t, new_h, h), jnp.where(valid_t, new_c, c)
            return state, jnp.where(valid_t, new_h, 0)

        steps = x.swapaxes(0, 1), valid.T[..., None]
        (h_n, c_n), y = jax.lax.scan(step, state, steps, reverse=reverse, unroll=unroll)
        return y.swapaxes(0, 1), h_n, c_n

    if h0.ndim == 2:
        return scan(x, (h0, c0), kernel, recurrent_kernel, bias, reverse)

    directions = 2 if bidirectional else 1
    finals = []
    for first in range(0, len(h0), directions):
        layer = []
        for n in range(first, first + directions):
            weights = kernel[n], recurrent_kernel[n], None if bias is None else bias[n]
            layer.append(scan(x, (h0[n], c0[n]), *weights, reverse != (n > first)))
        x = jnp.concatenate([y for y, _, _ in layer], axis=-1)
        finals += layer
    return x, jnp.stack([h for _, h, _ in finals]), jnp.stack([c for _, _, c in finals])
