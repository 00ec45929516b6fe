"""An LSTM as a readable scan. Axes: B batch, T steps, I inputs, H hidden units."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import lstm_impl

Activation = Callable[[Array], Array]
State = tuple[Array, Array]
Results = tuple[Array, Array, Array]


def sigmoid(z: Array) -> Array:
    """The logistic function, in the form that a CPU computes fastest."""
    wide = z.astype(jnp.promote_types(z.dtype, jnp.float32))  # Or a nearly shut gate would be 0.
    return (0.5 * jnp.tanh(0.5 * wide) + 0.5).astype(z.dtype)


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
    if seq_lengths is not None:
        in_length = jnp.arange(x.shape[1]) < seq_lengths[:, None]
        mask = in_length if mask is None else mask & in_length

    # The backward pass computes these few operations again: storing each result takes longer.
    @partial(jax.checkpoint, prevent_cse=False)
    def cell(gates: Array, c: Array) -> State:
        # One pass over all four gates is faster than a pass over each of three.
        gates = gates.reshape(len(gates), 4, c.shape[1])
        i, f, _, o = recurrent_activation(gates).swapaxes(0, 1)
        g = activation(gates[:, 2])
        new_c = f * c + i * g
        return o * activation(new_c), new_c

    def scan(
        x: Array, h: Array, c: Array, W: Array, U: Array, b: Array | None, reverse: bool
    ) -> Results:
        def loop(from_x: Array, state: State, b: Any, U: Array, valid: Any) -> tuple[State, Array]:
            def step(state: State, inputs: tuple[Array, Any]) -> tuple[State, Array]:
                (h, c), (from_x_t, valid_t) = state, inputs
                gates = from_x_t + h @ U
                new_h, new_c = cell(gates if b is None else gates + b[None], c)
                if valid_t is not None:
                    new_h, new_c = jnp.where(valid_t, new_h, h), jnp.where(valid_t, new_c, c)
                return (new_h, new_c), new_h

            return jax.lax.scan(step, state, (from_x, valid), reverse=reverse, unroll=unroll)

        # The input's share of the gates needs no state, so one large matmul does all steps.
        from_x = _project(x.swapaxes(0, 1), W)
        valid = None if mask is None else mask.T[..., None]
        # Other activations may close over traced values, which a custom derivative cannot.
        usual = (activation, recurrent_activation) == (jnp.tanh, sigmoid)
        run = _with_faster_gradient(loop, reverse) if usual else loop
        dtype = jnp.result_type(from_x, h, U)
        (h, c), y = run(from_x.astype(dtype), (h, c), b, U.astype(dtype), valid)
        return (y if valid is None else jnp.where(valid, y, 0)).swapaxes(0, 1), h, c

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


def _project(steps: Array, W: Array) -> Array:
    """`steps @ W` as a product of two matrices, whose gradient XLA need not transpose."""
    T, B, I = steps.shape
    return (steps.reshape(T * B, I) @ W).reshape(T, B, W.shape[1])


def _with_faster_gradient(loop: Callable[..., Any], reverse: bool) -> Callable[..., Any]:
    """The same function, with U's gradient from one large matmul and not a sum over the steps.

    A change dU moves a step's gates by `h @ dU`, which can as well be counted to `from_x`.
    """

    def jvp(primals: Any, tangents: Any) -> Any:
        (from_x, state, b, U, valid), (d_from_x, d_state, db, dU, _) = primals, tangents
        (last, y), linear = jax.linearize(partial(loop, U=U, valid=valid), from_x, state, b)
        first = state[0][None]
        before = jnp.concatenate([y, first])[1:] if reverse else jnp.concatenate([first, y])[:-1]
        return (last, y), linear(d_from_x + _project(before, dU), d_state, db)

    faster = jax.custom_jvp(loop)
    faster.defjvp(jvp)
    return faster
