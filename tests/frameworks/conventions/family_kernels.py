"""A correct function for each signature of each convention. None is declared.

They share no code with the conventions, and read their arguments as their family's source does.
"""

from itertools import pairwise

import torch


def attend(q, k, v, scale, seen=None, softcap=0.0, sinks=None, bias=None, dropout=0.0):
    """Of [...,N,T,H], in float32. It gives the output and the residual [...,N,T]."""
    with torch.autocast(q.device.type, enabled=False):
        k, v = (x.float().repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
        logits = q.float() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
        if softcap > 0:
            logits = softcap * torch.tanh(logits / softcap)
        if bias is not None:
            logits = logits + bias.float()
        if seen is not None:
            logits = logits.masked_fill(~seen, -torch.inf)
        sink = torch.full_like(logits[..., :1].sum(-1, keepdim=True), -torch.inf)
        if sinks is not None:
            sink = sinks.float()[:, None, None].expand_as(sink)
        logits = torch.cat([logits, sink], -1)
        empty = (logits == -torch.inf).all(-1, keepdim=True)
        logits = logits.masked_fill(empty, 0.0)
        weights = logits.softmax(-1).masked_fill(empty, 0.0)[..., :-1]
        output = torch.nn.functional.dropout(weights, dropout) @ v
        return output.to(q.dtype), logits.logsumexp(-1).masked_fill(empty[..., 0], -torch.inf)


def band(T, S, causal, window):
    """Aligned bottom-right. A side that is negative or None is unbounded."""
    behind = torch.arange(S - T, S)[:, None] - torch.arange(S)
    left, right = (T + S if n is None or n < 0 else n for n in window)
    return (behind <= left) & (-behind <= (0 if causal else right))


def heads_last(
    q,
    k,
    v,
    scale,
    causal,
    window,
    softcap,
    sinks=None,
    dropout=0.0,
    slopes=None,
    chunk=0,
    mask=True,
):
    T, S = q.shape[-3], k.shape[-3]
    i, j = torch.arange(S - T, S)[:, None], torch.arange(S)
    seen = band(T, S, causal, window) & mask & (i // chunk == j // chunk if chunk else True)
    bias = None if slopes is None else -slopes[:, None, None] * (i - j).abs()
    operands = (x.transpose(-3, -2) for x in (q, k, v))
    output, lse = attend(*operands, scale, seen, softcap, sinks, bias, dropout)
    return output.transpose(-3, -2), lse


def cached(pages, table, length):
    return pages[table[: -(-length // pages.shape[1])]].flatten(0, 1)[:length]


def ragged(q, k, v, starts, lengths, table, *options, scales=(1.0, 1.0), masks=None):
    """The output [Q,N,H] and the residual [N,Q]."""
    each = zip(pairwise(starts), lengths, table, masks or [True] * len(table), strict=True)
    results = [
        heads_last(
            q[first:end],
            *(cached(x, pages, length).float() * s for x, s in zip((k, v), scales, strict=True)),
            *options,
            mask=mask,
        )
        for (first, end), length, pages, mask in each
    ]
    return torch.cat([r[0] for r in results]), torch.cat([r[1] for r in results], -1)


def sdpa(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False
):
    assert enable_gqa or query.shape[-3] == key.shape[-3]
    assert attn_mask is None or not is_causal
    seen, bias = (attn_mask, None)
    if attn_mask is not None and attn_mask.dtype != torch.bool:
        seen, bias = None, attn_mask
    if is_causal:
        seen = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
    return attend(query, key, value, scale, seen, bias=bias, dropout=dropout_p)[0]


def flash_2(
    q,
    k,
    v,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    alibi_slopes=None,
    deterministic=False,
    return_attn_probs=False,
):
    assert not (softcap and dropout_p) and q.ndim == 4
    options = softmax_scale, causal, window_size, softcap, None, dropout_p, alibi_slopes
    output, lse = heads_last(q, k, v, *options)
    lse = lse.masked_fill(lse == -torch.inf, torch.inf)
    return (output, lse, None) if return_attn_probs else output


def flash_4(
    q,
    k,
    v,
    qv=None,
    softmax_scale=None,
    causal=False,
    window_size=(None, None),
    learnable_sink=None,
    softcap=0.0,
    return_lse=False,
):
    assert -1 not in window_size
    output, lse = heads_last(q, k, v, softmax_scale, causal, window_size, softcap, learnable_sink)
    return output, lse if return_lse else None


@torch.compiler.disable  # The real one is an op, which the compiler does not look into.
def flash_varlen(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    max_seqlen_q,
    max_seqlen_k,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    return_attn_probs=False,
    block_table=None,
):
    starts, key_starts = cu_seqlens_q.tolist(), cu_seqlens_k.tolist()
    lengths = [min(end - first, max_seqlen_k) for first, end in pairwise(key_starts)]
    assert starts[-1] == len(q) and cu_seqlens_q.diff().max() <= max_seqlen_q
    options = (softmax_scale, causal, window_size, softcap, None, dropout_p)
    if block_table is None:  # Each key is then a page.
        k, v = k[:, None], v[:, None]
        block_table = [torch.arange(*ends) for ends in pairwise(key_starts)]
    else:
        assert k.shape[1] % 256 == 0
    output, lse = ragged(q, k, v, starts, lengths, block_table, *options)
    return (output, lse, None) if return_attn_probs else output


def write(caches, tokens, table, first):
    for cache, new in zip(caches, tokens, strict=True):
        places = first + torch.arange(len(new))
        cache[table[places // cache.shape[1]], places % cache.shape[1]] = new


def flash_2_kvcache(
    q,
    k_cache,
    v_cache,
    k=None,
    v=None,
    rotary_cos=None,
    cache_seqlens=None,
    block_table=None,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    num_splits=0,
    return_softmax_lse=False,
):
    (B, T, N, _), lengths = q.shape, cache_seqlens.tolist()
    assert k_cache.shape[1] % 256 == 0
    for b in range(B) if k is not None else ():
        write((k_cache, v_cache), (k[b], v[b]), block_table[b], lengths[b])
        lengths[b] += T
    batch = range(0, B * T + 1, T), lengths, block_table
    options = softmax_scale, causal, window_size, softcap
    output, lse = ragged(q.flatten(0, 1), k_cache, v_cache, *batch, *options)
    output = output.unflatten(0, (B, T))
    return (output, lse.reshape(N, B, T).transpose(0, 1)) if return_softmax_lse else output


def flash_3_kvcache(
    q,
    k_cache,
    v_cache,
    k=None,
    v=None,
    cache_seqlens=None,
    page_table=None,
    cu_seqlens_q=None,
    cu_seqlens_k_new=None,
    max_seqlen_q=None,
    k_descale=None,
    v_descale=None,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    attention_chunk=0,
    softcap=0.0,
    return_softmax_lse=False,
):
    lengths, shape = cache_seqlens.tolist(), (*q.shape[:-1], v_cache.shape[-1])
    if cu_seqlens_q is None:
        cu_seqlens_q = cu_seqlens_k_new = torch.arange(len(q) + 1) * q.shape[1]
        q, k, v = (x if x is None else x.flatten(0, 1) for x in (q, k, v))
    for b, (first, end) in enumerate(pairwise(cu_seqlens_k_new.tolist())) if k is not None else ():
        write((k_cache, v_cache), (k[first:end], v[first:end]), page_table[b], lengths[b])
        lengths[b] += end - first
    batch = cu_seqlens_q.tolist(), lengths, page_table
    options = softmax_scale, causal, window_size, softcap, None, 0.0, None, attention_chunk
    output, lse = ragged(q, k_cache, v_cache, *batch, *options)
    if len(shape) == 4:
        lse = lse.unflatten(1, shape[:2]).transpose(0, 1)
    return (output.reshape(shape), lse, None, None) if return_softmax_lse else output.reshape(shape)


@torch.compiler.disable
def flash_unpaged_kvcache(q, k_cache, v_cache, cache_seqlens, softmax_scale=None, causal=False):
    each = zip(q, k_cache, v_cache, cache_seqlens.tolist(), strict=True)
    options = softmax_scale, causal, (-1, -1), 0.0
    return torch.stack([heads_last(x, k[:n], v[:n], *options)[0] for x, k, v, n in each])


def eager(module, query, key, value, attention_mask, scaling, dropout=0.0, softcap=None, **kwargs):
    assert module.num_key_value_groups * key.shape[1] == query.shape[1]
    assert attention_mask is None or (
        attention_mask.ndim == 4 and attention_mask.is_floating_point()
    )
    options = None, softcap or 0.0, None, attention_mask, dropout * module.training
    return attend(query, key, value, scaling, *options)[0].transpose(1, 2), None


def fused(
    module,
    query,
    key,
    value,
    attention_mask,
    scaling=None,
    is_causal=None,
    sliding_window=None,
    s_aux=None,
    position_bias=None,
    **kwargs,
):
    causal = module.is_causal if is_causal is None else is_causal
    window = (-1, -1) if sliding_window is None else (sliding_window - 1,) * 2
    seen = band(query.shape[2], key.shape[2], causal, window)
    if attention_mask is not None:
        seen = seen & (attention_mask == 0)
    return attend(query, key, value, scaling, seen, 0.0, s_aux, position_bias)[0].transpose(
        1, 2
    ), None


def unified(
    q,
    k,
    v,
    out,
    cu_seqlens_q,
    max_seqlen_q,
    seqused_k,
    max_seqlen_k,
    softmax_scale,
    causal,
    window_size,
    block_table,
    softcap,
    q_descale,
    k_descale,
    v_descale,
    alibi_slopes=None,
    qq_bias=None,
    sinks=None,
    chunk_lookback=-1,
):
    assert cu_seqlens_q.diff().max() <= max_seqlen_q and k.shape[1] % 16 == 0 and q_descale is None
    batch = cu_seqlens_q.tolist(), seqused_k.clamp(max=max_seqlen_k).tolist(), block_table
    scales = [1.0 if x is None else x[0, :, None] for x in (k_descale, v_descale)]
    chunk, masks = (window_size[0] + 1) * (chunk_lookback == 0), None
    options = softmax_scale, causal, window_size, softcap, sinks, 0.0, alibi_slopes, chunk
    if qq_bias is not None:
        sizes = zip(cu_seqlens_q.diff().tolist(), batch[1], strict=True)
        masks = [torch.nn.functional.pad(qq_bias[:n, :n], (S - n, 0)) == 0 for n, S in sizes]
    output, _ = ragged(q, k, v, *batch, *options, scales=scales, masks=masks)
    out[: len(output)] = output


def flashinfer_prefill(
    q,
    paged_kv_cache,
    qo_indptr,
    paged_kv_indptr,
    paged_kv_indices,
    paged_kv_last_page_len,
    causal=False,
    sm_scale=None,
    window_left=-1,
    logits_soft_cap=None,
    k_scale=None,
    v_scale=None,
    sinks=None,
    return_lse=False,
    custom_mask=None,
):
    k, v = paged_kv_cache.unbind(1) if torch.is_tensor(paged_kv_cache) else paged_kv_cache
    assert len(q) == qo_indptr[-1] and (sinks is None or sinks.dtype == torch.float32)
    table = [paged_kv_indices[first:end] for first, end in pairwise(paged_kv_indptr.tolist())]
    lengths = (paged_kv_indptr.diff() - 1) * k.shape[1] + paged_kv_last_page_len
    batch = qo_indptr.tolist(), lengths.tolist(), table
    masks, scales = None, (k_scale or 1.0, v_scale or 1.0)
    if custom_mask is not None:  # It takes the place of causal.
        parts = custom_mask.split((qo_indptr.diff() * lengths).tolist())
        masks, causal = [x.view(-1, S) for x, S in zip(parts, batch[1], strict=True)], False
    options = sm_scale, causal, (window_left, -1), logits_soft_cap or 0.0, sinks
    output, lse = ragged(q, k, v, *batch, *options, scales=scales, masks=masks)
    return (output, lse.T / torch.tensor(2.0).log()) if return_lse else output


def flashinfer_decode(q, kv_cache: torch.Tensor, indptr, indices, last_page_len, page_size):
    assert kv_cache.shape[1:3] == (2, page_size)
    starts = torch.arange(len(q) + 1)
    return flashinfer_prefill(q, kv_cache, starts, indptr, indices, last_page_len)
