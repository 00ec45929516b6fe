"""Keras on its JAX backend: `keras.ops.dot_product_attention` and `keras.layers.LSTM`."""

import os
import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import KnownFailure, attention_impl, lstm_impl

# Keras reads its backend once, when it is first imported.
os.environ.setdefault("KERAS_BACKEND", "jax")
if os.environ["KERAS_BACKEND"] != "jax":
    raise RuntimeError(f"KERAS_BACKEND is {os.environ['KERAS_BACKEND']}; set KERAS_BACKEND=jax")

import keras

if keras.config.backend() != "jax":
    raise RuntimeError(
        f"Keras already runs on {keras.config.backend()}; set KERAS_BACKEND=jax beforehand"
    )

Results = tuple[Array, Array, Array]


def _wrong(reason: str, *patterns: str) -> list[KnownFailure]:
    return [KnownFailure(when=w, kinds=["values", "gradient"], reason=reason) for w in patterns]


def _float16(when: str, jax: str = "", **limits: Any) -> KnownFailure:
    return KnownFailure(
        when=f"float16+{when}",
        kinds=["raised"],
        match="F16_F16_F32",
        versions={"jax": jax or "<0.12.1"},
        reason="Keras calls jax.nn, whose float16 raises under jit on the CPU",
        **limits,
    )


def _leaves(kernel: str, why: str, match: str, *patterns: str, jax: str = "") -> list[KnownFailure]:
    """Silent fallbacks. In a simulation the fallback runs on the CPU, with the CPU's faults."""
    versions = {"jax": jax} if jax else {}
    reason = f"flash_attention=True leaves {kernel} without raising {why}"
    return [
        entry
        for when in patterns
        for entry in (
            KnownFailure(
                when=when, kinds=["fell-back"], match=match, versions=versions, reason=reason
            ),
            _float16(when, jax, evidence=SIMULATED),
        )
    ]


SIMULATED = ["simulated", "compiled"]
ROUNDED_BIAS = [
    *_wrong("Keras rounds a float32 bias to the dtype of the inputs", "bias-float32"),
    KnownFailure(
        when="bias-float32+lowest-bias",
        kinds=["not-finite"],
        reason="Keras rounds the lowest float32 bias to -inf, so a row that is full of it is NaN",
    ),
]

# JAX adds the mask to the bias, so what cuDNN takes depends on the axes that their sum has.
NO_HEADS = "!bias-full|bias-shared|bias-3d|bias-float32|mask-full|mask-shared|mask-3d"
NO_BATCH = "batched+!bias-full|bias-per-example|bias-keys|mask-full|mask-per-example|mask-keys"
ON_GPU = {
    "backend": "cudnn",
    "dtypes": ["bfloat16", "float16"],
    "seq_multiple": 2,
    "head_dims": [32, 24, 128],  # 256 needs Hopper.
    "strict": [],
    "known_failures": [
        *ROUNDED_BIAS,
        KnownFailure(
            when="bias-1d|bias-2d|bias-3d",
            kinds=["raised"],
            match="not enough values to unpack",
            reason="Keras' check for flash attention trips over a bias of fewer than four axes",
        ),
        KnownFailure(
            when="bias-keys",
            kinds=["raised"],
            match="Bias must have same seq length",
            reason="a bias that broadcasts over the queries raises",
        ),
        *(
            KnownFailure(
                when=f"vmap-grad+bias+!mask+{batch}",
                kinds=["gradient"],
                arrays=["dbias"],
                versions=versions,
                reason="vmap(grad) gives every example the sum of all examples' bias gradients",
            )
            for batch, versions in ((NO_BATCH, {}), ("!batched", {"jax": "<0.11.1"}))
        ),
        *_leaves(
            "cuDNN",
            "for a mask that broadcasts over queries or keys",
            "Bias must have same seq length",
            "mask-keys|mask-rows+no-bias",
        ),
        *_leaves("cuDNN", "under vmap over axis 1", "only support batch_dim", "vmap-axis-1"),
        *_leaves(
            "cuDNN",
            "under vmap with a bias or mask that broadcasts",
            "cannot reshape",
            *(
                f"{mapped}+{lacking}"
                for mapped in ("vmap-all+bias|mask", "vmap-grad+mask")
                for lacking in (NO_HEADS, NO_BATCH)
            ),
            f"vmap-query|vmap-grad+bias|mask+{NO_HEADS}+!batched",
            f"vmap-query|vmap-grad+bias-per-example|mask-per-example|mask-keys+{NO_HEADS}",
        ),
        *_leaves(
            "cuDNN",
            "under vmap with an unmapped operand",
            "",
            "vmap-query|vmap-options",
            "vmap-grad+batched+!mask+bias-full",
            jax="<0.11.1",
        ),
    ],
}

# Splash runs only if T = S and the mask is concrete. Under jit even the causal mask is traced.
IN_SPLASH = ("square+!causal+!mask", "square+eager")
SQUARE = {"B": 2, "T": 128, "S": 128, "N": 2, "K": 2}
UNIT_HEAD = "square-b2-t128-s128-n2-k2-h1"
ON_TPU = {
    "backend": "splash",
    # The kernel check traces, so it cannot see the splash call of an eager case with a mask.
    "fused_when": "square+!eager",
    "seq_multiple": 128,
    "unsupported": ["unbatched"],
    "strict": [],
    # The faults hide each other. Each of these cases has at most one: at H = 1 the scale is right.
    "shapes": [
        {**SQUARE, "H": 1},
        {**SQUARE, "H": 1, "options": "eager+causal"},
        {**SQUARE, "H": 1, "options": "eager+causal+bias-full"},
        {**SQUARE, "H": 1, "options": "eager+mask-per-example"},
        {**SQUARE, "H": 32, "options": "eager+causal+scale-custom"},
    ],
    "known_failures": [
        *ROUNDED_BIAS,
        _float16("!square", evidence=SIMULATED),
        KnownFailure(
            when="causal+mask-full|mask-per-example|mask-keys+!square",
            kinds=["raised"],
            match="incompatible shapes for broadcasting",
            reason="is_causal with a mask raises if T != S",
        ),
        *_wrong("splash drops the bias", *(f"{when}+bias" for when in IN_SPLASH)),
        *_wrong("splash is causal though nobody asked", "square+!causal+!mask"),
        *_wrong(
            "splash's scale is too large by the root of the head dim",
            *(f"{when}+!{UNIT_HEAD}" for when in IN_SPLASH),
        ),
        *_wrong(
            "splash applies the first example's mask to all",
            "square+eager+mask-full|mask-per-example",
        ),
        *_wrong("outside splash the softcap is dropped", "softcap+!square", "softcap+causal|mask"),
        *_leaves("splash", "for is_causal or a mask under jit", "", "square+causal|mask+!eager"),
    ],
}


@attention_impl(
    unsupported=["unbatched", "softcap"],
    strict=["jvp"],
    known_failures=[*ROUNDED_BIAS, _float16("!eager")],
    on={"gpu": ON_GPU, "tpu": ON_TPU},
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    bias: Array | None = None,
    mask: Array | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    logit_softcap: float | None = None,
) -> Array:
    """On an accelerator it demands flash attention, so that Keras has no leave to fall back."""
    return keras.ops.dot_product_attention(
        query,
        key,
        value,
        bias=bias,
        mask=mask,
        scale=scale,
        is_causal=is_causal,
        flash_attention=jax.default_backend() != "cpu",
        attn_logits_soft_cap=logit_softcap,
    )


@lstm_impl(
    stacked=True,
    strict=["jvp"],
    on={
        "gpu": {
            "backend": "cudnn",
            "dtypes": ["float32"],
            "strict": [],
            "known_failures": [
                KnownFailure(
                    when="mask",
                    kinds=["fell-back"],
                    reason="Keras leaves cuDNN for any mask, by design",
                ),
                KnownFailure(
                    when="reverse+!mask+!one-step+!vmap",
                    kinds=["values", "gradient"],
                    reason="with go_backwards, cuDNN and the scan return opposite time orders",
                ),
                KnownFailure(
                    when="vmap+!mask",
                    kinds=["fell-back"],
                    match="Batching rule for 'rnn_fwd' not implemented",
                    reason="Keras leaves cuDNN under vmap, for which JAX's RNN call has no rule",
                ),
            ],
        }
    },
)
def lstm(
    x: Array,
    h0: Array,
    c0: Array,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    *,
    mask: Array | None = None,
    reverse: bool = False,
    bidirectional: bool = False,
) -> Results:
    if h0.ndim == 2:
        y, h_n, c_n = _layer(x, [h0, c0], [kernel, recurrent_kernel, bias], mask, reverse)
        # go_backwards returns the steps in the order in which it took them.
        return y[:, ::-1] if reverse else y, h_n, c_n

    directions = 2 if bidirectional else 1
    finals: list[Array] = []
    for first in range(0, len(h0), directions):
        cells = range(first, first + directions)
        states = [state[i] for i in cells for state in (h0, c0)]
        weights = [weight[i] for i in cells for weight in (kernel, recurrent_kernel, bias)]
        x, *states = _layer(x, states, weights, mask, False)
        finals += states
    return x, jnp.stack(finals[::2]), jnp.stack(finals[1::2])


def _layer(
    x: Array, states: list[Array], weights: list[Array], mask: Array | None, go_backwards: bool
) -> Any:
    """One layer, bidirectional if it has two pairs of states. Returns (y, *final states)."""
    # The layer's own variables are never read, but Keras cannot make them from tracers.
    with jax.ensure_compile_time_eval():
        layer = keras.layers.LSTM(
            states[0].shape[-1],
            return_sequences=True,
            return_state=True,
            go_backwards=go_backwards,
            kernel_initializer="zeros",
            recurrent_initializer="zeros",
            unit_forget_bias=False,
            dtype=x.dtype.name,
        )
        if len(states) == 4:
            layer = keras.layers.Bidirectional(layer, dtype=x.dtype.name)
        layer.build(x.shape)
    seeds = [variable.value for variable in layer.non_trainable_variables]
    with warnings.catch_warnings():
        # Keras says so of its own cell, though the mask is applied around the cell.
        warnings.filterwarnings("ignore", ".*does not support masking")
        return layer.stateless_call(weights, seeds, x, initial_state=states, mask=mask)[0]
