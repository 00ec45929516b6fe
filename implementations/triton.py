"""JAX's Pallas flash attention for GPUs, which compiles through Triton."""

import jax

from pytest_attn_conformance import attention_impl

try:
    from jax.experimental.pallas.ops.gpu.attention import mha
except ModuleNotFoundError as error:
    raise ImportError(
        f"jax {jax.__version__} has no Pallas Triton attention; jax 0.7.1 to 0.10.2 have it"
    ) from error


@attention_impl(
    backend="pallas",
    target="h100",
    seq_multiple=128,
    head_dims=[64, 32],
    # XLA cannot partition a Pallas kernel, and the backward pass pairs query and key blocks.
    unsupported=["gqa", "mqa", "unbatched", "sharded", "wide", "tall"],
)
def attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    *,
    scale: float | None = None,
    is_causal: bool = False,
) -> jax.Array:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return mha(query, key, value, None, sm_scale=scale, causal=is_causal)
