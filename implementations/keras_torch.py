"""Keras on its torch backend: `keras.ops.dot_product_attention` and `keras.layers.LSTM`."""

import os
import warnings
from typing import Any

import torch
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


def _of_pytorch(when: str, kind: str, reason: str, **limits: Any) -> KnownFailure:
    reason = f"in PyTorch, {reason}"
    return KnownFailure(when=when, kinds=[kind], targets=["cpu"], reason=reason, **limits)


@attention_impl(
    framework="torch",
    unsupported=["unbatched", "bias+mask"],
    known_failures=[
        KnownFailure(
            when="bias-float32",
            kinds=["values", "gradient"],
            reason="Keras rounds a float32 bias to the dtype of the inputs",
        ),
        _of_pytorch(
            "causal+scale-zero|scale-negative", "not-finite", "a scale of 0 or less gives NaN"
        ),
        _of_pytorch(
            "bias-1d", "raised", "a bias with one axis raises", match="Dimension out of range"
        ),
        _of_pytorch(
            "!float32+tall-long-33000x6",
            "gradient",
            "dvalue is summed in half precision",
            arrays=["dvalue"],
        ),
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


@torch.compiler.disable  # A model makes its layers before it is compiled.
def _layer(x: Tensor, units: int, reverse: bool) -> Any:
    layer = keras.layers.LSTM(
        units,
        return_sequences=True,
        return_state=True,
        go_backwards=reverse,
        kernel_initializer="zeros",
        recurrent_initializer="zeros",
        unit_forget_bias=False,
        dtype=str(x.dtype).removeprefix("torch."),
    )
    layer.build(x.shape)
    return layer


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
    layer = _layer(x, h0.shape[-1], reverse)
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
