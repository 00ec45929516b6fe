"""An LSTM as a readable scan. Axes: B batch, T steps, I inputs, H hidden units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import lstm_impl

Activation = Callable[[Array], Array]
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
    recurrent_activation: Activation = jax.nn.sigmoid,
    unroll: int | bool = 1,
) -> Results:
    """Returns (y, h_n, c_n); y is zero at padded steps.

    In the stacked form the states are [layers * directions, B, H], and the weights are lists with
    an array for each layer and direction.
    """
    if seq_lengths is not None:
        in_length = jnp.arange(x.shape[1]) < seq_lengths[:, None]
        mask = in_length if mask is None else mask & in_length

    def scan(
        x: Array, h: Array, c: Array, W: Array, U: Array, b: Array | None, reverse: bool
    ) -> Results:
        def project(x: Array) -> Array:
            return x @ W if b is None else x @ W + jnp.expand_dims(b, tuple(range(x.ndim - 1)))

        def step(
            state: tuple[Array, Array], inputs: tuple[Array, Any]
        ) -> tuple[tuple[Array, Array], Array]:
            (h, c), (x_t, valid) = state, inputs
            i, f, g, o = jnp.split((x_t if hoist else project(x_t)) + h @ U, 4, axis=-1)
            new_c = recurrent_activation(f) * c + recurrent_activation(i) * activation(g)
            new_h = recurrent_activation(o) * activation(new_c)
            if valid is None:
                return (new_h, new_c), new_h
            return (jnp.where(valid, new_h, h), jnp.where(valid, new_c, c)), jnp.where(
                valid, new_h, 0
            )

        # The input's share of the gates needs no state, so one large matmul can do all steps.
        # On a CPU that is slower than projecting each step.
        hoist = jax.default_backend() != "cpu"
        steps = project(x.swapaxes(0, 1)) if hoist else x.swapaxes(0, 1)
        valid = None if mask is None else mask.T[..., None]
        (h, c), y = jax.lax.scan(step, (h, c), (steps, valid), reverse=reverse, unroll=unroll)
        return y.swapaxes(0, 1), h, c

    if h0.ndim == 2:
        return scan(x, h0, c0, kernel, recurrent_kernel, bias, reverse)

    directions = 2 if bidirectional else 1
    finals = []
    for first in range(0, len(h0), directions):
        layer = [
            scan(
                x,
                h0[i],
                c0[i],
                kernel[i],
                recurrent_kernel[i],
                bias and bias[i],
                reverse != (i > first),
            )
            for i in range(first, first + directions)
        ]
        x = jnp.concatenate([y for y, _, _ in layer], axis=-1)
        finals += layer
    return x, jnp.stack([h for _, h, _ in finals]), jnp.stack([c for _, _, c in finals])
