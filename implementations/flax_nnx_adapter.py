"""Flax nnx: its attention function."""

from flax import nnx
from jax import Array

from pytest_attn_conformance import KnownFailure, attention_impl


@attention_impl(
    value_dim=True,
    strict=["jvp"],
    loose=["logits"],  # Only with dropout, but a reading holds for the whole function.
    known_failures=[
        KnownFailure(
            when="value-dim+!dropout",
            kinds=["raised"],
            match="value shape should be",
            reason="without dropout, a value dim that differs from the key dim raises",
        ),
        KnownFailure(
            when="dropout+causal+mask-keys+!wide-decode",
            kinds=["raised"],
            match="Incompatible types for broadcasting",
            reason="with dropout, is_causal beside a mask that broadcasts over the queries raises",
        ),
        KnownFailure(
            when="float16+!dropout+!eager",
            kinds=["raised"],
            match="F16_F16_F32",
            versions={"jax": "<0.12.1"},
            targets=["cpu"],
            reason="nnx calls jax.nn, whose float16 raises under jit on the CPU",
        ),
    ],
)
def nnx_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    bias: Array | None = None,
    mask: Array | None = None,
    is_causal: bool = False,
    dropout_rate: float = 0.0,
    dropout_rng: Array | None = None,
) -> Array:
    """Without dropout nnx calls `jax.nn.dot_product_attention`; with it, code of its own."""
    return nnx.dot_product_attention(
        query,
        key,
        value,
        bias,
        mask,
        broadcast_dropout=False,
        dropout_rng=dropout_rng,
        dropout_rate=dropout_rate,
        is_causal=is_causal,
    )
