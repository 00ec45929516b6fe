"""vLLM's Triton kernel for latent attention, called as its `TRITON_MLA` backend calls it."""

import torch
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd

from pytest_attn_conformance import paged_attention_impl

H, V, SPLITS = 576, 512, 2


@paged_attention_impl(
    latent=[(H, V)], decode_only=True, dtypes=["bfloat16", "float16"],
    cache_dtypes=["float8_e4m3fn"], scales=["tensor"],
)  # fmt: skip
def decode(
    q, cache, _, table, starts, lengths, *, scale=H**-0.5, local_window_size=None, key_scale=None,
    return_residual=False,
):  # fmt: skip
    B, N, _ = q.shape
    out, lse, scratch = q.new_empty(B, N, V), torch.empty(B, N), torch.empty(B, N, SPLITS, V + 1)
    decode_attention_fwd(
        *(q, cache, cache[..., :V], out, lse, table, lengths, scratch, SPLITS, scale),
        page_size=cache.shape[1],
        k_scale=key_scale,
        v_scale=key_scale,
        is_mla=True,
        sliding_window=None if local_window_size is None else local_window_size + 1,
    )
    return (out, lse) if return_residual else out
