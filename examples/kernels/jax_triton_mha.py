"""JAX's Pallas flash attention for GPUs, which compiles through Triton. jax 0.12 lacks it."""

from jax.experimental.pallas.ops.gpu.attention import mha

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="pallas",
    target="h100",
    seq_multiple=128,
    head_dims=[64, 32, 24],
    # XLA cannot partition a Pallas kernel, and the backward pass pairs query and key blocks.
    unsupported=["gqa", "mqa", "unbatched", "sharded", "wide", "tall"],
)
def attention(q, k, v, *, scale=None, is_causal=False):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return mha(q, k, v, None, sm_scale=scale, causal=is_causal)
