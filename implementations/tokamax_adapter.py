"""`tokamax.dot_product_attention`, with the implementation that tokamax picks for the device."""

import jax.numpy as jnp
import tokamax
from absl import flags
from jax import Array

from pytest_attn_conformance import KnownFailure, attention_impl


@attention_impl(
    value_dim=True,
    softcap_after_bias=True,
    unsupported=["bfloat16+wide-decode+sharded-heads"],  # It can crash jax 0.12.1's CPU compiler.
    known_failures=[
        KnownFailure(
            when="window+!square",
            kinds=["raised"],
            versions={"tokamax": "<0.0.18"},
            reason="a window is laid out over the keys, not the queries, and raises if T != S",
        ),
        KnownFailure(
            when="q-lengths+!wide-decode",  # A single query is never padded.
            kinds=["values", "gradient"],
            versions={"tokamax": "<0.0.18"},
            reason="rows past the query length hold the mean of the values, not zero",
        ),
        KnownFailure(
            when="float16+!eager",
            kinds=["raised"],
            match="F16_F16_F32",
            versions={"jax": "<0.12.1"},
            targets=["cpu"],
            reason="on the CPU, XLA refuses tokamax's precision for float16",
        ),
    ],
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
    query_seq_lengths: Array | None = None,
    key_value_seq_lengths: Array | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    logit_softcap: float | None = None,
) -> Array:
    # Else tokamax 0.0.12 parses pytest's command line as its own, and raises.
    flags.FLAGS.mark_as_parsed()
    # tokamax's signature asks for every axis of a bias or a mask, even those that broadcast.
    bias, mask = (None if x is None else jnp.array(x, ndmin=query.ndim) for x in (bias, mask))
    return tokamax.dot_product_attention(
        query,
        key,
        value,
        bias,
        mask,
        scale=scale,
        is_causal=is_causal,
        query_seq_lengths=query_seq_lengths,
        key_value_seq_lengths=key_value_seq_lengths,
        local_window_size=local_window_size,
        logits_soft_cap=logit_softcap,
    )
