"""Attention as tutorials write it. A language model wrote these without seeing the bounds."""

import math

import torch
import torch.nn.functional as F


def einsum_attention(query, key, value, *, scale=None, bias=None):
    """One einsum for the logits and one for the weighted sum. Layout BTNH."""
    num_heads, head_dim = query.shape[-2:]
    if scale is None:
        scale = head_dim**-0.5

    groups = num_heads // key.shape[-2]
    key = key.repeat_interleave(groups, dim=-2)
    value = value.repeat_interleave(groups, dim=-2)

    logits = torch.einsum("...tnh,...snh->...nts", query.float(), key.float()) * scale
    if bias is not None:
        logits = logits + bias.float()
    weights = logits.softmax(dim=-1)
    out = torch.einsum("...nts,...snh->...tnh", weights, value.float())
    return out.to(query.dtype)


def masked_fill_attention(query, key, value, *, is_causal=False):
    """The small-GPT way: matmul, then a lower-triangular mask filled with -inf. Layout BNTH."""
    groups = query.size(-3) // key.size(-3)
    k = key.repeat_interleave(groups, dim=-3)
    v = value.repeat_interleave(groups, dim=-3)

    att = (query.float() @ k.float().transpose(-2, -1)) / math.sqrt(k.size(-1))
    if is_causal:
        mask = torch.tril(torch.ones(query.size(-2), k.size(-2), device=query.device))
        att = att.masked_fill(mask == 0, float("-inf"))
    att = F.softmax(att, dim=-1)
    y = att.to(v.dtype) @ v
    return y.to(query.dtype)


def repeat_kv(hidden_states, n_rep):
    """Go from [..., kv_heads, length, head_dim] to [..., kv_heads * n_rep, length, head_dim]."""
    if n_rep == 1:
        return hidden_states
    *batch, kv_heads, length, head_dim = hidden_states.shape
    hidden_states = hidden_states.unsqueeze(-3).expand(*batch, kv_heads, n_rep, length, head_dim)
    return hidden_states.reshape(*batch, kv_heads * n_rep, length, head_dim)


def llama_attention(query, key, value, *, scale=None, is_causal=False):
    """Grouped-query attention with repeat_kv and an additive causal mask. Layout BTNH."""
    q_len, num_heads, head_dim = query.shape[-3:]
    kv_len, kv_heads = key.shape[-3:-1]
    if scale is None:
        scale = head_dim**-0.5

    query_states = query.transpose(-3, -2)
    key_states = repeat_kv(key.transpose(-3, -2), num_heads // kv_heads)
    value_states = repeat_kv(value.transpose(-3, -2), num_heads // kv_heads)

    attn_weights = torch.matmul(query_states.float(), key_states.float().transpose(-2, -1)) * scale
    if is_causal:
        min_value = torch.finfo(attn_weights.dtype).min
        causal_mask = attn_weights.new_full((q_len, kv_len), min_value).triu(diagonal=1)
        attn_weights = attn_weights + causal_mask

    attn_weights = F.softmax(attn_weights, dim=-1, dtype=torch.float32).to(value.dtype)
    attn_output = torch.matmul(attn_weights, value_states)
    return attn_output.transpose(-3, -2).contiguous().to(query.dtype)


def baddbmm_attention(query, key, value, *, scale=None, is_causal=False, bias=None):
    """Fold the heads into the batch, then use baddbmm and bmm. Layout BNTH."""
    *batch, num_heads, tgt_len, head_dim = query.shape
    kv_heads, src_len = key.shape[-3:-1]
    if scale is None:
        scale = 1.0 / math.sqrt(head_dim)

    groups = num_heads // kv_heads
    q = query.flatten(0, -3)
    k = key.repeat_interleave(groups, dim=-3).flatten(0, -3)
    v = value.repeat_interleave(groups, dim=-3).flatten(0, -3)

    attn_mask = torch.zeros(tgt_len, src_len, dtype=torch.float32, device=query.device)
    if is_causal:
        attn_mask = torch.full_like(attn_mask, float("-inf")).triu(diagonal=1)
    if bias is not None:
        attn_mask = attn_mask + bias.float()
        attn_mask = attn_mask.expand(*(batch or [1]), num_heads, tgt_len, src_len).flatten(0, 1)

    q_scaled = q.float() * scale
    scores = torch.baddbmm(attn_mask, q_scaled, k.float().transpose(1, 2))
    probs = F.softmax(scores, dim=-1).type_as(v)
    context = torch.bmm(probs, v)
    return context.view(*batch, num_heads, tgt_len, value.size(-1)).to(query.dtype)


def chunked_attention(query, key, value, *, scale=None, is_causal=False):
    """Take the queries a chunk at a time, and spell out the softmax. Layout BNTH."""
    chunk_size = 64
    if scale is None:
        scale = query.shape[-1] ** -0.5

    groups = query.shape[-3] // key.shape[-3]
    k = key.float().repeat_interleave(groups, dim=-3)
    v = value.float().repeat_interleave(groups, dim=-3)
    key_pos = torch.arange(k.shape[-2], device=query.device)

    outputs = []
    for i, q in enumerate(query.float().split(chunk_size, dim=-2)):
        scores = scale * (q @ k.transpose(-2, -1))
        if is_causal:
            query_pos = i * chunk_size + torch.arange(q.shape[-2], device=query.device)
            scores = torch.where(key_pos[None, :] <= query_pos[:, None], scores, -math.inf)
        row_max = scores.max(dim=-1, keepdim=True).values
        exp_scores = torch.exp(scores - row_max)
        row_sum = exp_scores.sum(dim=-1, keepdim=True)
        outputs.append((exp_scores @ v) / row_sum)
    return torch.cat(outputs, dim=-2).to(query.dtype)


TUTORIALS = {
    "two einsums": (einsum_attention, "BTNH"),
    "matmul with masked_fill": (masked_fill_attention, "BNTH"),
    "Llama-style repeat_kv with an additive mask": (llama_attention, "BTNH"),
    "baddbmm on flattened heads": (baddbmm_attention, "BNTH"),
    "query chunks with a spelt-out softmax": (chunked_attention, "BNTH"),
}
