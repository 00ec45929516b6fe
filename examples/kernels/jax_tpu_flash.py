"""JAX's Pallas flash attention for TPUs."""

import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu.flash_attention import SegmentIds, flash_attention

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="pallas",
    target="tpu-v5e",
    dtypes=["bfloat16", "float32"],
    layout="BNTH",
    seq_multiple=128,
    head_dims=[64, 128],
    keywords={"query_segment_ids": "q_ids", "key_value_segment_ids": "kv_ids"},
    # The bias is divided by the scale, which cannot be zero, and the lowest bias would overflow.
    unsupported=["gqa", "mqa", "unbatched", "sharded", "bias+scale-zero", "lowest-bias"],
)
def attention(q, k, v, *, bias=None, scale=None, is_causal=False, q_ids=None, kv_ids=None):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if bias is not None:  # The kernel adds the bias before it scales.
        bias = jnp.broadcast_to(bias.astype(jnp.float32) / scale, (*q.shape[:3], k.shape[2]))
    segments = None if q_ids is None else SegmentIds(q_ids, kv_ids)
    return flash_attention(q, k, v, bias, segments, causal=is_causal, sm_scale=scale)
