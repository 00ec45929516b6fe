"""JAX's splash attention, a block-sparse Pallas kernel for TPUs."""

import jax
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from pytest_attn_conformance import attention_impl


@attention_impl(
    backend="splash",
    dtypes=["bfloat16", "float32"],
    layout="BNTH",
    seq_multiple=128,
    head_dims=[128, 64],
    value_dim=True,
    keywords={"local_window_size": "window", "logit_softcap": "cap"},
    unsupported=["unbatched", "sharded"],  # XLA cannot partition a Pallas kernel.
)
def attention(q, k, v, *, is_causal=False, window=None, cap=None, sinks=None):
    shape = q.shape[2], k.shape[2]
    mask = splash.CausalMask(shape) if is_causal else splash.FullMask(shape)
    if window is not None:
        left, right = (window, window) if isinstance(window, int) else window
        mask = splash.LocalMask(shape, (left, 0 if is_causal else right), offset=0)
    masks = splash.MultiHeadMask([mask] * q.shape[1])
    kernel = splash.make_splash_mha_single_device(masks, attn_logits_soft_cap=cap)
    q = q * q.shape[-1] ** -0.5  # The kernel takes no scale.
    return jax.vmap(lambda q, k, v: kernel(q, k, v, sinks=sinks))(q, k, v)
