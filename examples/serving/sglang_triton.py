"""SGLang's Triton kernels. They take a slot for each key, which is a page list with pages of 1."""

import torch
from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
from sglang.kernels.ops.attention.extend_attention import extend_attention_fwd_unified

from pytest_attn_conformance import paged_attention_impl

SPLITS = 2


@paged_attention_impl(page_sizes=[1], loose=["residual-sink"], strict=["residual-base"])
def decode(
    q, k, v, indptr, indices, last_page_len, sm_scale, k_scale, v_scale, logits_soft_cap=0.0,
    sinks=None, return_lse=False,
):  # fmt: skip
    (B, N, H), out = q.shape, torch.empty(q.shape, dtype=q.dtype)
    scratch = torch.empty(B, N, SPLITS, H), torch.empty(B, N, SPLITS)
    splits, lse = torch.full((B,), SPLITS, dtype=torch.int32), torch.empty(B, N)
    decode_attention_fwd(
        *(q, k[:, 0], v[:, 0], out, indptr, indices, *scratch, splits, SPLITS),
        *(sm_scale, k_scale, v_scale, logits_soft_cap, sinks),
        lse_out=lse if return_lse else None,
    )
    return out, lse


@paged_attention_impl(
    latent=[(576, 512)], heads=[(8, 1), (20, 1)], page_sizes=[1], strict=["residual-base"]
)
def latent(
    q, k, v, indptr, indices, last_page_len, sm_scale, k_scale, v_scale, return_lse=False
):  # fmt: skip
    (B, N, _), V = q.shape, v.shape[-1]
    out, scratch = q.new_empty(B, N, V), (torch.empty(B, N, SPLITS, V), torch.empty(B, N, SPLITS))
    splits, lse = torch.full((B,), SPLITS, dtype=torch.int32), torch.empty(B, N)
    decode_attention_fwd(
        *(q, k[:, 0], v[:, 0], out, indptr, indices, *scratch, splits, SPLITS),
        *(sm_scale, k_scale, v_scale),
        has_mla=True,
        lse_out=lse if return_lse else None,
    )
    return out, lse


@paged_attention_impl(page_sizes=[1])
def extend(
    q, k, v, qo_indptr, indptr, indices, last_page_len, k_scale, v_scale, sm_scale=None,
    logits_soft_cap=0.0, window_left=-1, sinks=None, causal=True, custom_mask=None,
):  # fmt: skip
    out, queries = torch.empty(q.shape, dtype=q.dtype), qo_indptr.diff()
    mask_indptr = torch.cat([indptr[:1], (queries * indptr.diff()).cumsum(0)])
    extend_attention_fwd_unified(
        *(q, out, k[:, 0], v[:, 0], k_scale, v_scale, qo_indptr, indptr, indices),
        *(indptr.diff() - queries, int(queries.max()), custom_mask, mask_indptr),
        sm_scale=sm_scale,
        logit_cap=logits_soft_cap,
        is_causal=causal,
        sliding_window_size=window_left,
        sinks=sinks,
        window_start_pos=torch.zeros_like(queries),
    )
    return out
