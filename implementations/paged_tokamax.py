"""tokamax's ragged paged attention for TPUs, which also writes the cache."""

import jax.numpy as jnp
from jax import Array
from tokamax._src.ops.batched_rpa.api import BlockSizes
from tokamax.ops import ragged_paged_attention

from pytest_attn_conformance import paged_attention_impl


@paged_attention_impl(
    backend="pallas",
    target="tpu-v5e",
    dtypes=["float32", "bfloat16"],  # Mosaic refuses its reciprocal in float16.
    page_sizes=[128, 16, 256],  # It finds a token's page by a shift, so only powers of two.
)
def paged_attention(
    query: Array,
    key_pages: Array,
    value_pages: Array,
    page_table: Array,
    query_starts: Array,
    key_lengths: Array,
    *,
    new_key: Array,
    new_value: Array,
    scale: float | None = None,
    local_window_size: int | None = None,
    logit_softcap: float | None = None,
    sinks: Array | None = None,
    return_residual: bool = False,
) -> tuple[Array, ...]:
    P, L, _, H = key_pages.shape
    # Keys and values alternate along the heads, in words of 32 bits and lanes of 128.
    cache = jnp.pad(jnp.stack([key_pages, value_pages], 3), [*[(0, 0)] * 4, (0, -H % 128)])
    # The sequences before `decodes` go to a kernel for single queries.
    decodes = jnp.cumprod(jnp.diff(query_starts) == 1).sum()
    output, written, *residual = ragged_paged_attention(
        query,
        new_key,
        new_value,
        cache.reshape(P, L, -1, 4 // cache.itemsize, cache.shape[-1]),
        key_lengths,
        page_table.ravel(),
        query_starts,
        distribution=jnp.array([decodes, decodes, len(key_lengths)], jnp.int32),
        attention_sink=None if sinks is None else sinks.astype(jnp.float32),
        sm_scale=H**-0.5 if scale is None else scale,
        sliding_window=None if local_window_size is None else local_window_size + 1,
        soft_cap=logit_softcap,
        # With its default blocks, XLA takes minutes to compile the kernel for an interpreter.
        decode_block_sizes=BlockSizes(bq_sz=1, bq_c_sz=1, bkv_sz=max(L, 128), batch_size=1),
        prefill_block_sizes=BlockSizes(bq_sz=16, bq_c_sz=16, bkv_sz=max(L, 128), batch_size=1),
        return_lse=return_residual,
        implementation="mosaic_tpu",
    )
    written = written.reshape(cache.shape)[..., :H]
    return output, *residual, written[:, :, :, 0], written[:, :, :, 1]
