"""An LSTM that takes cuDNN when cuDNN applies, and otherwise the scan."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import lstm_impl

from . import lstm_cudnn, lstm_reference
from .lstm_packing import is_right_padded

Activation = str | Callable[[Array], Array]

# Keras' spellings are known by module and name, so that Keras need not be imported. Flax's and
# Equinox's are JAX's own functions.
_SPELLINGS = {
    "tanh": (jnp.tanh, jax.nn.tanh, jax.lax.tanh),
    "sigmoid": (jax.nn.sigmoid, jax.lax.logistic, jax.scipy.special.expit),
}


def why_not(
    x: Array,
    h0: Array,
    c0: Array,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    *,
    mask: Array | None = None,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    unroll: int | bool = 1,
    **options: Any,
) -> str | None:
    """Why `lstm` would not take cuDNN for these arguments, or None if it would.

    A traced mask gives None: `lstm` then looks at it when the program runs.
    """
    dtypes = {a.dtype.name for a in jax.tree.leaves((x, h0, c0, kernel, recurrent_kernel, bias))}
    obstacles = {
        f"the backend is {jax.default_backend()}, not a GPU": jax.default_backend() != "gpu",
        "the GPU is AMD's": lstm_cudnn.on_rocm(),
        "the activation is not tanh": not _spells(activation, "tanh"),
        "the recurrent activation is not sigmoid": not _spells(recurrent_activation, "sigmoid"),
        "there is no bias": bias is None,
        "unrolling is asked for": unroll is True or unroll > 1,
        f"cuDNN takes float32, not {', '.join(sorted(dtypes - {'float32'}))}": dtypes
        != {"float32"},
        "the mask is not right-padded": mask is not None and is_right_padded(mask) is False,
    }
    return "; ".join(reason for reason, applies in obstacles.items() if applies) or None


@lstm_impl(
    stacked=True,
    target="h100",
    on={"gpu": {"backend": "cudnn", "fused_when": "float32+!mask-left+!mask-holes"}},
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
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    unroll: int | bool = 1,
) -> tuple[Array, Array, Array]:
    """An activation is a function, or the name of one in `jax.nn`."""
    operands = (x, h0, c0, kernel, recurrent_kernel, bias)
    options: dict[str, Any] = {
        "seq_lengths": seq_lengths,
        "reverse": reverse,
        "bidirectional": bidirectional,
    }
    cell: dict[str, Any] = {
        "activation": _function(activation),
        "recurrent_activation": _function(recurrent_activation),
        "unroll": unroll,
    }

    def scan() -> tuple[Array, Array, Array]:
        return lstm_reference.lstm(*operands, mask=mask, **(options | cell))

    def cudnn() -> tuple[Array, Array, Array]:
        return lstm_cudnn.lstm(*operands, mask=mask, **options)

    if why_not(*operands, mask=mask, **cell):
        return scan()
    if mask is None or is_right_padded(mask) is True:
        return cudnn()
    return jax.lax.cond(is_right_padded(mask), cudnn, scan)


def _function(activation: Activation) -> Callable[[Array], Array]:
    if not isinstance(activation, str):
        return activation
    name = {"logistic": "sigmoid", "expit": "sigmoid"}.get(activation.lower(), activation.lower())
    if not hasattr(jax.nn, name):
        raise ValueError(f"unknown activation {activation!r}: jax.nn has no function of that name")
    return getattr(jax.nn, name)


def _spells(activation: Activation, name: str) -> bool:
    function = _function(activation)
    origin = (
        (getattr(function, "__module__", "") or "").split(".")[0],
        getattr(function, "__name__", ""),
    )
    return origin == ("keras", name) or any(function is known for known in _SPELLINGS[name])
