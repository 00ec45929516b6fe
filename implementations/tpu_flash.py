"""JAX's Pallas flash attention for TPUs."""

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu.flash_attention import BlockSizes, SegmentIds, flash_attention

from pytest_attn_conformance import KnownFailure, attention_impl

from .splash import block_size


@attention_impl(
    backend="pallas",
    target="tpu-v5e",
    dtypes=["float32", "bfloat16"],
    seq_multiple=128,
    head_dims=[64, 128],
    layout="BNTH",
    # XLA cannot partition a Pallas kernel, and a bias cannot be divided by a scale of zero.
    unsupported=["gqa", "mqa", "unbatched", "sharded", "bias+scale-zero"],
    known_failures=[
        KnownFailure(
            when="infinite-bias",
            kinds=["not-finite"],
            reason="a row whose first block of keys has a bias of -inf throughout is NaN",
        ),
        KnownFailure(
            when="lowest-bias+segments",
            kinds=["not-finite"],
            reason="the mask of the segments, added to the lowest bias, overflows to -inf",
        ),
        KnownFailure(
            when="lowest-bias+head-dim-128|scale-custom|scale-negative",
            kinds=["not-finite"],
            reason="a row of the lowest bias is NaN unless the scale is a power of two",
        ),
    ],
)
def attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    *,
    bias: jax.Array | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    query_segment_ids: jax.Array | None = None,
    key_value_segment_ids: jax.Array | None = None,
) -> jax.Array:
    (B, N, T, H), S = query.shape, key.shape[2]
    scale = H**-0.5 if scale is None else scale
    if bias is not None:
        # The kernel adds the bias before it scales. A finite bias has to stay finite.
        bias, largest = bias.astype(jnp.float32), jnp.finfo(jnp.float32).max
        unscaled = jnp.where(jnp.isinf(bias), bias / scale, (bias / scale).clip(-largest, largest))
        bias = jnp.broadcast_to(unscaled, (B, N, T, S))
    segments = None
    if query_segment_ids is not None and key_value_segment_ids is not None:
        segments = SegmentIds(q=query_segment_ids, kv=key_value_segment_ids)
    q, k = block_size(T), block_size(S)
    blocks = BlockSizes(
        block_b=1,
        **dict.fromkeys(("block_q", "block_q_major_dkv", "block_q_dkv", "block_q_dq"), q),
        **dict.fromkeys(("block_k", "block_k_dkv", "block_k_dq"), k),
        **dict.fromkeys(("block_k_major", "block_k_major_dkv", "block_k_major_dq"), k),
    )
    return flash_attention(
        query, key, value, bias, segments, causal=is_causal, sm_scale=scale, block_sizes=blocks
    )
