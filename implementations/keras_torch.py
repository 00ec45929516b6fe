"""Keras on its torch backend: `keras.ops.dot_product_attention` and `keras.layers.LSTM`."""

import os
import warnings

from torch import Tensor

from pytest_attn_conformance import KnownFailure, attention_impl, lstm_impl

# Keras reads its backend once, when it is first imported.
if os.environ.setdefault("KERAS_BACKEND", "torch") != "torch":
    raise RuntimeError(
        f"KERAS_BACKEND is {os.environ['KERAS_BACKEND']}. A process has one backend, so check "
        "keras-torch in a run of its own, with KERAS_BACKEND=torch"
    )

import keras

if keras.config.backend() != "torch":
    raise RuntimeError(
        f"Keras already runs on {keras.config.backend()}; set KERAS_BACKEND=torch beforehand"
    )


@attention_impl(
    framework="torch",
    unsupported=["unbatched", "bias+mask"],
    known_failures=[
        KnownFailure(when=when, kinds=[kind], targets=["cpu"], reason=f"in PyTorch, {reason}")
        for when, kind, reason in (
            (
                "causal+scale-zero|scale-negative",
                "not-finite",
                "a causal call with a scale of 0 or less gives NaN",
            ),
            ("bias-1d", "raised", "a bias with one axis raises"),
        )
    ],
)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    scale: float | None = None,
    is_causal: bool = False,
) -> Tensor:
    return keras.ops.dot_product_attention(
        query,
        key,
        value,
        bias=bias,
        mask=mask,
        scale=scale,
        is_causal=is_causal,
    )


@lstm_impl(framework="torch")
def lstm(
    x: Tensor,
    h0: Tensor,
    c0: Tensor,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor,
    *,
    mask: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    layer = keras.layers.LSTM(
        h0.shape[-1],
        return_sequences=True,
        return_state=True,
        go_backwards=reverse,
        kernel_initializer="zeros",
        recurrent_initializer="zeros",
        unit_forget_bias=False,
        dtype=str(x.dtype).removeprefix("torch."),
    )
    layer.build(x.shape)
    weights = [kernel, recurrent_kernel, bias]
    seeds = [variable.value for variable in layer.non_trainable_variables]
    with warnings.catch_warnings():
        # Keras says so of its own cell, though the mask is applied around the cell.
        warnings.filterwarnings("ignore", ".*does not support masking")
        (y, h_n, c_n), _ = layer.stateless_call(
            weights, seeds, x, initial_state=[h0, c0], mask=mask
        )
    # go_backwards returns the steps in the order in which it took them.
    return y.flip(1) if reverse else y, h_n, c_n
