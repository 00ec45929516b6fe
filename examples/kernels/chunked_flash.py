"""The two chunked kernels of flash-attention-jax, which are plain JAX."""

import jax.numpy as jnp
from flash_attention_jax import causal_flash_attention, flash_attention

from pytest_attn_conformance import attention_impl


@attention_impl(
    dtypes=["float32"],  # Its accumulators and results are float32 for any input.
    layout="BNTH",
    causal_alignment="bottom-right",
    keywords={"key_value_seq_lengths": "lengths"},
    unsupported=["gqa", "mqa", "unbatched", "causal+kv-lengths"],
)
def attention(q, k, v, *, is_causal=False, lengths=None):
    if is_causal:
        return causal_flash_attention(q, k, v)
    B, _, S, _ = k.shape
    visible = jnp.ones((B, S), bool) if lengths is None else jnp.arange(S) < lengths[:, None]
    return flash_attention(q, k, v, visible)
