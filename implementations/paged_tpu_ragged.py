"""JAX's Pallas ragged paged attention for TPUs."""

import jax.numpy as jnp
from jax import Array
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention

from pytest_attn_conformance import paged_attention_impl


@paged_attention_impl(
    backend="pallas",
    target="tpu-v5e",
    dtypes=["float32", "bfloat16"],  # It asserts these, and a head dim in multiples of 128.
    head_dims=[128, 256],
    scales=["static"],
    unsupported=[
        # A token's keys and values must fill 1, 2, 4 or a multiple of 8 words of 32 bits.
        "gqa-odd",
        "mqa|mha-one+int8|float8",
        # Its `dynamic_validate_inputs` wants a query in each sequence up to `num_seqs`.
        "empty-sequences+!empty-sequences-last",
    ],
)
def paged_attention(
    query: Array,
    key_pages: Array,
    value_pages: Array,
    page_table: Array,
    query_starts: Array,
    key_lengths: Array,
    *,
    scale: float | None = None,
    local_window_size: int | None = None,
    logit_softcap: float | None = None,
    key_scale: float | None = None,
    value_scale: float | None = None,
) -> Array:
    P, L, K, H = key_pages.shape
    return ragged_paged_attention(
        query,
        jnp.stack([key_pages, value_pages], axis=3).reshape(P, L, 2 * K, H),  # They alternate.
        key_lengths,
        page_table,
        query_starts,
        num_seqs=(jnp.diff(query_starts) > 0).sum(keepdims=True),
        sm_scale=H**-0.5 if scale is None else scale,
        sliding_window=None if local_window_size is None else local_window_size + 1,
        soft_cap=logit_softcap,
        k_scale=key_scale,
        v_scale=value_scale,
    )
