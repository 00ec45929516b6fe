"""JAX's two Pallas kernels for one decoding step on GPUs, which compile through Triton."""

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import KnownFailure, paged_attention_impl

try:
    from jax.experimental.pallas.ops.gpu import paged_attention as gpu
    from jax.experimental.pallas.ops.gpu.decode_attention import gqa
except ImportError as error:
    raise ImportError(
        f"jax {jax.__version__} has no Pallas Triton decoding; jax 0.7.1 to 0.10.2 have it"
    ) from error

BLOCK = 128
HEAD_DIMS = [32, 64, 128, 256]  # Triton takes only powers of two, in a page's size too.


def padded(x: Array, multiple: int) -> Array:
    """Along the second axis, since each split must hold whole blocks."""
    return jnp.pad(x, [(0, -n % multiple * (axis == 1)) for axis, n in enumerate(x.shape)])


def heads_first(pages: Array, scale: Array | None) -> tuple[Array, Array | None]:
    if scale is not None:
        scale = jnp.moveaxis(jnp.broadcast_to(scale, pages.shape[:3]), 2, 0)
    return jnp.moveaxis(pages, 2, 0), scale


@paged_attention_impl(
    backend="pallas",
    target="h100",
    decode_only=True,
    head_dims=HEAD_DIMS,
    page_sizes=[16, 1, 64, 256],
    scales=["tensor", "head", "token"],
    loose=["finite-padding"],  # It multiplies unused values by a weight of zero.
    axes={"k_splits": [2, 1]},
    known_failures=[
        KnownFailure(
            when="float16+decode-long+overflow",
            kinds=["not-finite"],
            reason="Each split's sum of values is stored in float16 before it is divided, and "
            "overflows. Smallest input: q = k = 0 and 2 values of 32,768 give inf.",
        )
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
    logit_softcap: float | None = None,
    key_scale: Array | None = None,
    value_scale: Array | None = None,
    k_splits: int = 2,
) -> Array:
    keys, key_scale = heads_first(key_pages, key_scale)
    values, value_scale = heads_first(value_pages, value_scale)
    pages = max(BLOCK // key_pages.shape[1], 1)
    return gpu.paged_attention(
        query * query.shape[-1] ** -0.5,  # The kernel takes no scale.
        keys,
        values,
        padded(page_table, k_splits * pages),
        key_lengths,
        key_scale,
        value_scale,
        attn_logits_soft_cap=logit_softcap,
        pages_per_compute_block=pages,
        k_splits=k_splits,
    )


@paged_attention_impl(
    backend="pallas",
    target="h100",
    decode_only=True,
    head_dims=HEAD_DIMS,
    loose=["finite-padding"],  # It multiplies unused values by a weight of zero.
    axes={"k_splits": [2, 1]},
    known_failures=[
        KnownFailure(
            when="bfloat16|float16",
            kinds=["dtype"],
            reason="The output is float32 for half-precision inputs, because a float32 epsilon is "
            "added to the divisor. Smallest input: bfloat16, S = H = 16, `k_splits=1`.",
        )
    ],
)
def decode_attention(
    query: Array,
    key_pages: Array,
    value_pages: Array,
    page_table: Array,
    query_starts: Array,
    key_lengths: Array,
    *,
    scale: float | None = None,
    local_window_size: int | None = None,
    return_residual: bool = False,
    k_splits: int = 2,
) -> Array | tuple[Array, Array]:
    """The kernel reads no pages, so each sequence's are gathered first."""

    def gather(pages: Array) -> Array:
        return padded(pages[page_table].reshape(len(query), -1, *pages.shape[2:]), k_splits * BLOCK)

    output, (total, peak) = gqa(
        query,
        gather(key_pages),
        gather(value_pages),
        start_idx=None if local_window_size is None else key_lengths - 1 - local_window_size,
        kv_seq_len=key_lengths,
        sm_scale=scale,
        block_k=BLOCK,
        k_splits=k_splits,
        return_residuals=True,
    )
    return (output, peak + jnp.log(total)) if return_residual else output
