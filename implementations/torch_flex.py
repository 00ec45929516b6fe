"""PyTorch's `flex_attention`, forward only. Only the `compile` cases reach its fused kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from pytest_attn_conformance import attention_impl


@attention_impl(
    framework="torch",
    layout="BNTH",
    value_dim=True,
    strict=["empty-rows"],
    gradients=False,  # It has no backward pass on the CPU.
    unsupported=["unbatched"],
)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    key_value_seq_lengths: Tensor | None = None,
    logit_softcap: float | None = None,
) -> Any:
    (B, N, T, _), (_, K, S, _) = query.shape, key.shape
    bias, mask = (None if x is None else x.expand(B, N, T, S) for x in (bias, mask))

    def score_mod(score: Tensor, b: Tensor, n: Tensor, t: Tensor, s: Tensor) -> Tensor:
        if logit_softcap is not None:
            score = logit_softcap * torch.tanh(score / logit_softcap)
        return score if bias is None else score + bias[b, n, t, s]

    def mask_mod(b: Tensor, n: Tensor, t: Tensor, s: Tensor) -> Tensor:
        seen = s <= t if is_causal else s >= 0
        if key_value_seq_lengths is not None:
            seen = seen & (s < key_value_seq_lengths[b])
        return seen if mask is None else seen & mask[b, n, t, s]

    blocks = None
    if is_causal or mask is not None or key_value_seq_lengths is not None:
        blocks = create_block_mask(mask_mod, B, N, T, S, device=query.device)
    return flex_attention(query, key, value, score_mod, blocks, scale, enable_gqa=N != K)
