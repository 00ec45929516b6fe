"""Correct LSTMs that differ where the contract is silent: in padded steps, and in precision."""

import jax
import jax.numpy as jnp

from pytest_attn_conformance import lstm_impl


def stacked(direction):
    """The whole contract from `direction(x, h, c, W, U, b, valid)`, which runs along axis 0."""

    @lstm_impl(stacked=True)
    def lstm(x, h0, c0, *weights, seq_lengths=None, mask=None, reverse=False, bidirectional=False):
        B, T, _ = x.shape
        valid = jnp.ones((B, T), bool) if mask is None else mask
        if seq_lengths is not None:
            valid &= jnp.arange(T) < seq_lengths[:, None]
        shape, directions = h0.shape, 1 + bidirectional
        if h0.ndim == 2:
            h0, c0, weights = h0[None], c0[None], [[w] for w in weights]

        y, finals = x.swapaxes(0, 1), []
        for start in range(0, len(h0), directions):
            outputs = []
            for i in range(start, start + directions):
                order = slice(None, None, -1 if reverse != (i > start) else 1)
                own = (w[i] for w in weights)
                out, *final = direction(y[order], h0[i], c0[i], *own, valid.T[order, :, None])
                outputs.append(out[order].astype(x.dtype))
                finals.append(final)
            y = jnp.concatenate(outputs, -1)
        h_n, c_n = (jnp.stack(s).reshape(shape).astype(x.dtype) for s in zip(*finals, strict=True))
        return y.swapaxes(0, 1), h_n, c_n

    return lstm


@stacked
def wide_state(x, h, c, W, U, b, valid):
    """Everything in float32, one matmul a step, and the last h repeated at padded steps."""
    x, h, c, b = (a.astype(jnp.float32) for a in (x, h, c, b))
    both = jnp.concatenate([W, U]).astype(jnp.float32)

    def step(state, inputs):
        (h, c), (x, live) = state, inputs
        i, f, g, o = jnp.split(jnp.concatenate([x, h], -1) @ both + b, 4, -1)
        c = jnp.where(live, jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g), c)
        h = jnp.where(live, jax.nn.sigmoid(o) * jnp.tanh(c), h)
        return (h, c), h

    (h, c), y = jax.lax.scan(step, (h, c), (x, valid))
    return y, h, c


@stacked
def compacted(x, h0, c0, W, U, b, valid):
    """Valid steps are moved to the front and the cell runs on, so padded steps hold garbage."""
    order = jnp.argsort(~valid, axis=0, stable=True)

    def step(state, x):
        h, c = state
        i, f, g, o = jnp.split(h @ U + b + x @ W, 4, -1)
        i, f, o = (0.5 * jnp.tanh(0.5 * gate) + 0.5 for gate in (i, f, o))
        c = f * c + i * jnp.tanh(g)
        state = o * jnp.tanh(c), c
        return state, state

    _, (hs, cs) = jax.lax.scan(step, (h0, c0), jnp.take_along_axis(x, order, 0))
    h, c = (
        jnp.take_along_axis(jnp.concatenate([start[None], states]), valid.sum(0)[None], 0)[0]
        for start, states in ((h0, hs), (c0, cs))
    )
    return jnp.take_along_axis(hs, jnp.argsort(order, axis=0), 0), h, c


@stacked
def wide_cell(x, h, c, W, U, b, valid):
    """A float32 cell beside an h in the input dtype, a matmul a gate, and masks that multiply."""
    gates = list(zip(*(jnp.split(w, 4, -1) for w in (W, U, b)), strict=True))

    def tanh(z):
        return 2 * jax.nn.sigmoid(2 * z) - 1

    def step(state, inputs):
        (h, c), (x, live) = state, inputs
        i, f, g, o = ((x @ W + b).astype(jnp.float32) + h @ U for W, U, b in gates)
        new_c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * tanh(g)
        new_h = (jax.nn.sigmoid(o) * tanh(new_c)).astype(h.dtype)
        return (live * new_h + ~live * h, live * new_c + ~live * c), new_h

    (h, c), y = jax.lax.scan(step, (h, c.astype(jnp.float32)), (x, valid))
    return y, h, c


CORRECT = {
    "float32 state, last h repeated in the padding": wide_state,
    "steps compacted, garbage in the padding, sigmoid through tanh": compacted,
    "float32 cell, a matmul a gate, tanh through sigmoid": wide_cell,
}
