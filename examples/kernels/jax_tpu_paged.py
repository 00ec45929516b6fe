"""JAX's paged attention for one decoding step on TPUs, with each example's pages in order."""

import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention

from pytest_attn_conformance import attention_impl

PAGE = 16


@attention_impl(
    backend="pallas",
    target="tpu-v5e",
    dtypes=["bfloat16"],  # It rounds the pages to bfloat16 in any case.
    gradients=False,
    decode_only=True,
    seq_multiple=128,
    head_dims=[128],
    keywords={"key_value_seq_lengths": "lengths", "logit_softcap": "cap"},
    unsupported=["unbatched", "sharded"],
)
def attention(q, k, v, *, lengths=None, cap=None):
    B, S, K, H = k.shape
    k, v = (jnp.moveaxis(x, 2, 0).reshape(K, -1, PAGE, H) for x in (k, v))
    table = jnp.arange(B * S // PAGE).reshape(B, -1)
    lengths = jnp.full(B, S, jnp.int32) if lengths is None else lengths
    q = q[:, 0] * H**-0.5  # The kernel takes no scale.
    options = {"attn_logits_soft_cap": cap, "pages_per_compute_block": 128 // PAGE}
    return paged_attention(q, k, v, lengths, table, **options)[:, None]
