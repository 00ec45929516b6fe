"""`jax.experimental.rnn.lstm_ref`, the scan that JAX tests its cuDNN LSTM against."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.experimental import rnn

from pytest_attn_conformance import KnownFailure, lstm_impl


@lstm_impl(
    stacked=True,
    strict=["jvp"],
    known_failures=[
        KnownFailure(
            when="zero-length",
            kinds=["values", "gradient"],
            reason="at length 0 lstm_ref takes the state of step -1, the last, for the initial one",
        )
    ],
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
    bidirectional: bool = False,
) -> tuple[Array, Array, Array]:
    """`lstm_ref` is always stacked, stores its matrices as [4H, in], and has two biases."""
    B, T, I = x.shape
    stacked = h0.ndim == 3
    if not stacked:
        h0, c0 = h0[None], c0[None]
        kernel, recurrent_kernel, bias = [kernel], [recurrent_kernel], [bias]
    y, h_n, c_n = rnn.lstm_ref(
        x,
        h0,
        c0,
        W_ih={i: W.T for i, W in enumerate(kernel)},
        W_hh={i: U.T for i, U in enumerate(recurrent_kernel)},
        b_ih=dict(enumerate(bias)),
        b_hh=dict(enumerate(map(jnp.zeros_like, bias))),
        seq_lengths=jnp.full(B, T, jnp.int32) if seq_lengths is None else seq_lengths,
        input_size=I,
        hidden_size=h0.shape[-1],
        num_layers=len(h0) // (2 if bidirectional else 1),
        dropout=0.0,
        bidirectional=bidirectional,
    )
    return (y, h_n, c_n) if stacked else (y, h_n[0], c_n[0])
