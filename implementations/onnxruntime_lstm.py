"""ONNX Runtime's `LSTM`, on the CPU."""

from typing import Any

import numpy as np
from numpy import ndarray

from pytest_attn_conformance import KnownFailure, lstm_impl

from .onnxruntime_node import run


def _reordered(weights: ndarray) -> ndarray:
    """[4H, ...], with ONNX's order of the gates."""
    i, f, g, o = np.split(weights.T, 4)
    return np.concatenate([i, o, f, g])


def _layer(
    x: ndarray, h0: ndarray, c0: ndarray, weights: Any, lengths: ndarray | None, direction: str
) -> tuple[ndarray, ndarray, ndarray]:
    """The states, and each of the three lists of weights, have an entry for each direction."""
    W, R, bias = (np.stack([_reordered(w) for w in each]) for each in weights)
    biases = np.concatenate([bias, np.zeros_like(bias)], axis=1)
    inputs = [x.swapaxes(0, 1), W, R, biases, lengths, h0, c0]
    y, h_n, c_n = run("LSTM", inputs, 3, hidden_size=h0.shape[-1], direction=direction)
    return y.transpose(2, 0, 1, 3).reshape(*x.shape[:2], -1), h_n, c_n


@lstm_impl(
    framework="numpy",
    dtypes=["float32", "float16"],
    stacked=True,
    known_failures=[
        KnownFailure(
            when="zero-length+random-state",
            kinds=["values"],
            reason="a sequence of length 0 returns zeros, not its first state; ONNX leaves it open",
        ),
    ],
)
def lstm(
    x: ndarray,
    h0: ndarray,
    c0: ndarray,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    *,
    seq_lengths: ndarray | None = None,
    reverse: bool = False,
    bidirectional: bool = False,
) -> tuple[ndarray, ndarray, ndarray]:
    if h0.ndim == 2:
        one, direction = ([kernel], [recurrent_kernel], [bias]), "reverse" if reverse else "forward"
        y, h_n, c_n = _layer(x, h0[None], c0[None], one, seq_lengths, direction)
        return y, h_n[0], c_n[0]

    count, direction = (2, "bidirectional") if bidirectional else (1, "forward")
    states = []
    for cells in (slice(first, first + count) for first in range(0, len(h0), count)):
        weights = kernel[cells], recurrent_kernel[cells], bias[cells]
        x, h_n, c_n = _layer(x, h0[cells], c0[cells], weights, seq_lengths, direction)
        states.append((h_n, c_n))
    h_n, c_n = np.concatenate(states, axis=1)
    return x, h_n, c_n
