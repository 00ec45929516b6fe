"""One decoding step on cuDNN's paged attention, which JAX has under no public name.

The call aligns its causal mask and its window to the first key. So it has no way to say that the
queries are a sequence's last tokens, and only a lone query, which sees every key, comes out right.
"""

import jax.numpy as jnp
from jax import Array
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from pytest_attn_conformance import paged_attention_impl


@paged_attention_impl(
    backend="cudnn",
    decode_only=True,
    dtypes=["bfloat16", "float16"],
    loose=["finite-padding"],  # No source says what cuDNN does with NaN there.
    unsupported=[
        "page-7|page-400",  # cuDNN refuses a size that is no power of two.
        "head-dim-512",  # JAX refuses it.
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
    return_residual: bool = False,
) -> Array | tuple[Array, Array]:
    # JAX wants exactly as many pages as the table has entries, so both grow until that holds.
    P, (B, M) = len(key_pages), page_table.shape
    width = max(M, -(-P // B))
    table = jnp.pad(page_table, ((0, 0), (0, width - M)), mode="edge")[:, None, :, None]
    spare = ((0, B * width - P), (0, 0), (0, 0), (0, 0))
    results = cudnn.paged_attention(
        query[:, None],
        jnp.pad(key_pages, spare),
        jnp.pad(value_pages, spare),
        q_seqlen=jnp.diff(query_starts),
        kv_seqlen=key_lengths,
        page_table_k=table,
        page_table_v=table,
        scale=query.shape[-1] ** -0.5 if scale is None else scale,
        return_residual=return_residual,
    )
    return (results[0][:, 0], results[1][..., 0]) if return_residual else results[:, 0]
