"""Packed sequences on cuDNN, through the offsets that JAX takes under no public name."""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from pytest_attn_conformance import KnownFailure, Unsupported, attention_impl

_far_keys = partial(
    KnownFailure,
    when="gqa|mqa+batched+!vmap",
    versions={"jax": "<0.11.1"},
    reason="The key's offsets are counted with the query's heads, so they point too far. "
    "Smallest input: two sequences of one token, N = 2 and K = 1",
)


def _zero_padded(rows: Array, starts: Array) -> Array:
    """cuDNN leaves the padding of its gradients unwritten, and this makes it zero."""
    return jnp.where(jnp.arange(len(rows))[:, None, None] < starts[-1], rows, 0)


@attention_impl(
    backend="cudnn",
    layout="packed",
    dtypes=["bfloat16", "float16"],
    seq_multiple=2,
    value_dim=True,
    refuses=["window-both|window-int|window-right|window-large+!causal"],
    # The first fault below. With narrower values it writes outside the buffers, which on a GPU
    # could spoil other cases.
    unsupported=["value-dim-smaller+batched"],
    known_failures=[
        KnownFailure(
            when="value-dim-larger+batched+!vmap",
            kinds=["values", "gradient", "not-finite"],
            reason="The value and the output get offsets that are counted with the key's head dim. "
            "Smallest input: two sequences of one token, H = 8 and V = 16",
        ),
        _far_keys(kinds=["raised"], match="a sequence lies at"),
        _far_keys(kinds=["values", "gradient", "not-finite"]),
        KnownFailure(
            when="vmap+batched",
            kinds=["raised"],
            match="cannot reshape",
            reason="vmap raises, since its rule expects one length for each example. "
            "Smallest input: two sequences of one token, mapped over an axis of 1",
        ),
        KnownFailure(
            when="vmap+value-dim",
            kinds=["raised"],
            match="cannot reshape",
            reason="vmap raises, since its rule gives the value the key's shape. "
            "Smallest input: one sequence, H = 8 and V = 16, mapped over an axis of 1",
        ),
        KnownFailure(
            when="vmap-query",
            kinds=["raised"],
            match="cannot reshape",
            versions={"jax": "<0.11.1"},
            reason="vmap raises if an operand is not mapped. "
            "Smallest input: one sequence, with only the query mapped over an axis of 2",
        ),
        KnownFailure(
            when="sharded-heads+batched",
            kinds=["raised"],
            match="factor of size 1",
            reason="On two devices the statistics get a sharding rule that is invalid for B = 1. "
            "Smallest input: two sequences of one token, two heads, and a gradient or the residual",
        ),
    ],
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    query_starts: Array,
    key_value_starts: Array,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    local_window_size: int | tuple[int, int] | None = None,
    return_residual: bool = False,
) -> Array | tuple[Array, Array]:
    if not cudnn.check_compute_capability("9.0"):
        raise Unsupported("JAX takes packed sequences only on Hopper or later")
    window = local_window_size
    left, right = (window, window) if isinstance(window, int) else window or (None, None)
    causal = is_causal or right == 0
    if right and not causal:
        raise NotImplementedError("cuDNN's window has no right edge but the causal mask")

    results = cudnn.dot_product_attention(
        _zero_padded(query, query_starts)[None],
        _zero_padded(key, key_value_starts)[None],
        _zero_padded(value, key_value_starts)[None],
        q_seqlen=jnp.diff(query_starts)[None],
        kv_seqlen=jnp.diff(key_value_starts)[None],
        q_offsets=query_starts[None],
        kv_offsets=key_value_starts[None],
        scale=query.shape[-1] ** -0.5 if scale is None else scale,
        # JAX takes a lone sequence for a dense call, which has lengths only with a padding mask.
        mask_type=cudnn.MaskType.PADDING_CAUSAL if causal else cudnn.MaskType.PADDING,
        sliding_window_length=None if left is None else left + 1,
        return_residual=return_residual,
    )
    if not return_residual:
        return results[0]
    # The statistics are not packed: they are [B,N,Q], and each sequence's begin at 0.
    row = jnp.arange(len(query))
    sequence = jnp.searchsorted(query_starts[1:-1], row, side="right")
    return results[0][0], results[1][sequence, :, row - query_starts[sequence]]
