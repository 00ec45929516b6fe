"""Levanter's flash attention, in plain JAX over Haliax's named arrays."""

import haliax as hax
import jax.numpy as jnp
from levanter.layers.attention_mask import AttentionMask
from levanter.layers.flash_attention import flash_attention

from pytest_attn_conformance import attention_impl

BLOCK = 64  # Below one block it runs plain attention.


@attention_impl(
    seq_multiple=BLOCK,
    gradients=["query", "key", "value", "sinks"],  # It raises if asked for that of the bias.
    softcap_after_bias=True,
    loose=["logits"],  # It keeps them in the dtype of the inputs.
    keywords={"logit_softcap": "cap"},
    unsupported=["unbatched"],
)
def attention(q, k, v, *, bias=None, scale=None, is_causal=False, cap=None, sinks=None):
    (B, T, N, H), (S, K) = q.shape, k.shape[1:3]
    q = hax.named(q.reshape(B, T, K, -1, H), ("B", "T", "K", "G", "H"))
    k, v = (hax.named(x, ("B", "S", "K", "H")) for x in (k, v))
    if bias is not None:
        bias = jnp.broadcast_to(bias, (B, N, T, S)).reshape(B, K, -1, T, S)
        bias = hax.named(bias, ("B", "K", "G", "T", "S"))
    if sinks is not None:
        sinks = hax.named(sinks.reshape(K, -1), ("K", "G"))
    mask = AttentionMask.causal() if is_causal else None
    options = {"scaling_factor": scale, "logits_soft_cap": cap, "block_size": BLOCK}
    axes = q.resolve_axis("T"), k.resolve_axis("S"), q.resolve_axis("H")
    out = flash_attention(*axes, q, k, v, mask, bias, sinks, inference=True, **options)
    return out.rearrange(q.axes).array.reshape(B, T, N, H)
