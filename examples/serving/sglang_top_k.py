"""SGLang's Triton kernels for Qwen's sparse attention. Their table has a slot for each key."""

import torch
from sglang.srt.layers.attention.qsa import sparse_attn

from pytest_attn_conformance import paged_attention_impl

SIZES = {"dtypes": ["bfloat16", "float16"], "page_sizes": [1], "head_dims": [64, 128, 256]}


@paged_attention_impl(**SIZES, decode_only=True)
def decode(q, k, v, table, starts, lengths, *, key_indices, scale=None):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return sparse_attn.sparse_gqa_decode_splitk_triton(
        q, k[:, 0], v[:, 0], table, torch.arange(len(q)), key_indices, lengths, scale
    )


# SGLang documents that a row's indices come before any -1.
@paged_attention_impl(**SIZES, unsupported=["key_indices-holes"])
def prefill(q, k, v, table, starts, lengths, *, key_indices, scale=None):
    scale, most = q.shape[-1] ** -0.5 if scale is None else scale, int(starts.diff().max())
    return sparse_attn.sparse_gqa_paged_prefill_triton(
        q, k[:, 0], v[:, 0], table, key_indices, starts, lengths, scale, max_q=most
    )
