"""JAX's Pallas paged attention for one decoding step on TPUs."""

import jax.numpy as jnp
from jax import Array
from jax.experimental.pallas.ops.tpu import paged_attention as tpu
from jax.experimental.pallas.ops.tpu.paged_attention.quantization_utils import (
    MAX_INT8,
    QuantizedTensor,
)

from pytest_attn_conformance import paged_attention_impl


def heads_first(pages: Array, scale: Array | None) -> Array | QuantizedTensor:
    if scale is None:
        return jnp.moveaxis(pages, 2, 0)
    scales = jnp.broadcast_to(scale * MAX_INT8, pages.shape[:3])[..., None]  # It divides by that.
    return QuantizedTensor(jnp.moveaxis(pages, 2, 0), jnp.moveaxis(scales, 2, 0))


@paged_attention_impl(
    backend="pallas",
    target="tpu-v5e",
    decode_only=True,
    head_dims=[128, 256],  # Only multiples of 128 lower.
    cache_dtypes=["bfloat16", "int8", "float8"],  # It rounds any other pages to bfloat16.
    scales=["tensor", "head", "token"],
    loose=["finite-padding"],  # It multiplies unused values by a weight of zero.
    axes={"pages_per_compute_block": [4, 1], "inline_seq_dim": [True, False]},
)
def paged_attention(
    query: Array,
    key_pages: Array,
    value_pages: Array,
    page_table: Array,
    query_starts: Array,
    key_lengths: Array,
    *,
    logit_softcap: float | None = None,
    key_scale: Array | None = None,
    value_scale: Array | None = None,
    pages_per_compute_block: int = 4,
    inline_seq_dim: bool = True,
) -> Array:
    spare = -page_table.shape[1] % pages_per_compute_block  # The table must hold whole blocks.
    return tpu.paged_attention(
        query * query.shape[-1] ** -0.5,  # The kernel takes no scale.
        heads_first(key_pages, key_scale),
        heads_first(value_pages, value_scale),
        key_lengths,
        jnp.pad(page_table, ((0, 0), (0, spare))),
        attn_logits_soft_cap=logit_softcap,
        pages_per_compute_block=pages_per_compute_block,
        inline_seq_dim=inline_seq_dim,
    )
