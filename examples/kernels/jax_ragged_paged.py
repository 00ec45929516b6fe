"""JAX's ragged paged attention for TPUs, with each example's pages in order."""

import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention

from pytest_attn_conformance import attention_impl

PAGE = 16


@attention_impl(
    backend="pallas",
    target="tpu-v5e",
    dtypes=["bfloat16", "float32"],
    gradients=False,
    seq_multiple=128,
    single_query=True,
    head_dims=[128],
    heads=[(8, 2), (4, 4)],
    causal_alignment="bottom-right",
    unsupported=["!causal", "tall", "unbatched", "sharded"],  # It is always causal.
)
def attention(q, k, v, *, is_causal=True, scale=None, logit_softcap=None):
    (B, T, N, H), (S, K) = q.shape, k.shape[1:3]
    pages = jnp.stack([k, v], axis=3).reshape(-1, PAGE, 2 * K, H)  # Keys at the even heads.
    table = jnp.arange(B * S // PAGE).reshape(B, -1)
    lengths, starts = jnp.full(B, S, jnp.int32), jnp.arange(B + 1) * T
    options = {"sm_scale": H**-0.5 if scale is None else scale, "soft_cap": logit_softcap}
    rows = q.reshape(B * T, N, H)
    out = ragged_paged_attention(rows, pages, lengths, table, starts, jnp.array([B]), **options)
    return out.reshape(q.shape)
