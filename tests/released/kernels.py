"""The function that the stored files speak of. Its causal mask is lost beside a softcap."""

import numpy as np

from pytest_attn_conformance import attention_impl


@attention_impl(framework="numpy", head_dims=[8], unsupported=["paths", "unbatched"])
def attention(q, k, v, *, is_causal=False, logit_softcap=None):
    k, v = (x.repeat(q.shape[2] // x.shape[2], axis=2).astype(float) for x in (k, v))
    logits = np.einsum("btnh,bsnh->bnts", q.astype(float), k, optimize=True) / q.shape[-1] ** 0.5
    if logit_softcap:
        logits = logit_softcap * np.tanh(logits / logit_softcap)
    elif is_causal:
        logits = np.where(np.tri(*logits.shape[2:]), logits, -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return (
        (weights / weights.sum(-1, keepdims=True) @ v.swapaxes(1, 2)).swapaxes(1, 2).astype(q.dtype)
    )
