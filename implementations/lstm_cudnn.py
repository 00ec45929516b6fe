"""An LSTM on cuDNN, through `jax.experimental.rnn`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.experimental import rnn

from pytest_attn_conformance import lstm_impl

from .lstm_packing import is_right_padded, mask_to_lengths, pack_weights

Results = tuple[Array, Array, Array]


def on_rocm() -> bool:
    """There JAX hands the same weights to MIOpen, which reads the gates in another order."""
    return getattr(jax.devices()[0], "compute_capability", "").startswith("gfx")


@lstm_impl(
    backend="cudnn", dtypes=["float32"], stacked=True, unsupported=["mask-left", "mask-holes"]
)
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
) -> Results:
    """A mask must be right-padded. Any other raises or, if it is traced, gives NaN."""
    if on_rocm():
        raise NotImplementedError("cuDNN needs an NVIDIA GPU, and this one is AMD's")
    B, T, I = x.shape
    stacked = h0.ndim == 3
    if not stacked:
        h0, c0, kernel, recurrent_kernel, bias = (
            h0[None],
            c0[None],
            [kernel],
            [recurrent_kernel],
            [bias],
        )
    lengths = jnp.full(B, T, jnp.int32) if seq_lengths is None else seq_lengths.astype(jnp.int32)
    if mask is not None:
        lengths = jnp.minimum(lengths, mask_to_lengths(mask))

    # cuDNN has no reverse direction on its own, so each row's valid steps are turned around.
    step = jnp.arange(T)[None]
    turned = jnp.where(step < lengths[:, None], lengths[:, None] - 1 - step, step)[..., None]
    if reverse:
        x = jnp.take_along_axis(x, turned, axis=1)

    layers = len(h0) // (2 if bidirectional else 1)
    static = (I, h0.shape[-1], layers, 0.0, bidirectional, None)
    weights = pack_weights(kernel, recurrent_kernel, bias)
    # cuDNN is not to be trusted with length 0, so such a row runs one step that is thrown away.
    y, h_n, c_n = _cudnn(static, x, h0, c0, weights, jnp.maximum(lengths, 1))
    ran = (lengths > 0)[None, :, None]
    h_n, c_n = jnp.where(ran, h_n, h0), jnp.where(ran, c_n, c0)
    y = jnp.where(ran.swapaxes(0, 1), y, 0)

    if reverse:
        y = jnp.take_along_axis(y, turned, axis=1)
    if mask is not None:
        y, h_n, c_n = (jnp.where(is_right_padded(mask), a, jnp.nan) for a in (y, h_n, c_n))
    return (y, h_n, c_n) if stacked else (y, h_n[0], c_n[0])


# JAX's RNN primitives have no vmap rule. This is `rnn.lstm` with one: a loop over the mapped axis.
@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cudnn(static: tuple[Any, ...], *operands: Array) -> Results:
    return sequential_vmap(lambda *operands: rnn.lstm(*operands, *static))(*operands)


def _forward(static: tuple[Any, ...], *operands: Array) -> tuple[Results, Any]:
    return sequential_vmap(lambda *operands: rnn.lstm_fwd(*operands, *static))(*operands)


def _backward(static: tuple[Any, ...], saved: Any, cotangents: Results) -> tuple[Any, ...]:
    def backward(saved: Any, cotangents: Results) -> Any:
        *operands, lengths, y, reserve = saved
        # Under vmap, a `cond` runs the branch that is not taken too, with zeros for what it saved.
        lengths = jnp.maximum(lengths, 1)
        # cuDNN overwrites the reserve space, and `jacrev` goes backward many times. XLA would
        # remove a plain copy, but not one that depends on the cotangents.
        reserve = jnp.where(jnp.isnan(sum(x[0, 0, 0] for x in cotangents)), 0, reserve)
        arguments: Any = (*static, (*operands, lengths, y, reserve), cotangents)
        return rnn.lstm_bwd(*arguments)[:4]

    return *sequential_vmap(backward)(saved, cotangents), None


_cudnn.defvjp(_forward, _backward)
