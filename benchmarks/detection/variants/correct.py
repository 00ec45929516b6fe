"""Correct paged attention, built three ways, each rounding where a kind of GPU kernel does.

A failure of one of these is a false alarm. They owe nothing to the checker's error bounds, and
share only what is exact: which keys a row sees, where those lie, and the layout of heads.
"""

import numpy as np

F32 = np.float32
LOG2E, LN2 = F32(np.log2(np.e)), F32(np.log(2))
MASKED = F32(-0.7) * np.finfo(F32).max  # Leaves room to subtract a maximum without overflow.
LATENT, TILE, SPLITS = 512, 64, 5


def _sequences(starts, lengths, window, chunk, causal, tree, indices):
    """Yield each sequence's number, rows, their positions [n] and what they see [n, keys]."""
    for b, length in enumerate(lengths.tolist()):
        rows = np.arange(starts[b], starts[b + 1])
        if not (n := len(rows)):
            continue
        position, key = np.arange(length - n, length)[:, None], np.arange(length)
        seen = key <= position if causal else np.ones((n, length), bool)
        if window is not None:
            seen &= (position - key <= window) & (key <= position)
        if chunk is not None:
            seen &= key // chunk == position // chunk
        if tree is not None:
            seen[:, length - n :] &= tree[rows, :n]
        if indices is not None:
            seen &= np.array([np.isin(key, listed) for listed in indices[rows]])
        yield b, rows, position[:, 0], seen


def _load(pages, table, keys):
    """The given positions of a sequence, as float32 [K, keys, channels]."""
    size = pages.shape[1]
    return pages[table[keys // size], keys % size].astype(F32).swapaxes(0, 1)


def _matmul(x, y):
    """[N, n, a] @ [K, a, b] -> [N, n, b], with the heads of a group stacked as rows."""
    return (x.reshape(len(y), -1, x.shape[2]) @ y).reshape(*x.shape[:2], -1)


def _per_head(x):
    return np.asarray(x).astype(F32).reshape(-1, 1, 1)


def _round(x, dtype):
    return x.astype(dtype, copy=False).astype(F32, copy=False)


def _results(query, value_pages):
    width = LATENT if value_pages is None else value_pages.shape[3]
    return np.zeros((*query.shape[:2], width), query.dtype), np.zeros(query.shape[:2], F32)


def flash(
    query, key_pages, value_pages, page_table, query_starts, key_lengths, *, scale=None,
    local_window_size=None, logit_softcap=None, sinks=None, return_residual=False,
    key_scale=None, value_scale=None, alibi_slopes=None, attention_chunk=None, is_causal=True,
    tree_mask=None, key_indices=None,
):  # fmt: skip
    """FlashAttention and FlashMLA: an online softmax in base 2, over tiles from last to first."""
    output, residual = _results(query, value_pages)
    scale = F32(query.shape[2] ** -0.5 if scale is None else scale)
    limits = local_window_size, attention_chunk, is_causal, tree_mask, key_indices

    def operand(pages, factor, table, keys):
        tile = _load(pages, table, keys)
        return tile if factor is None else _round(tile * _per_head(factor), query.dtype)

    for b, rows, position, seen in _sequences(query_starts, key_lengths, *limits):
        q = np.ascontiguousarray(query[rows].swapaxes(0, 1), F32)
        # Causal ALiBi is slope * key less a constant of the row, which only the sink and the
        # residual can tell.
        shift = F32(0)
        if alibi_slopes is not None and is_causal:
            shift = _per_head(alibi_slopes) * position[:, None].astype(F32)
        top = np.full((*q.shape[:2], 1), -np.inf, F32)
        total = np.zeros_like(top)
        acc = np.zeros((*q.shape[:2], output.shape[2]), F32)
        for start in reversed(range(0, seen.shape[1], TILE)):
            # A key that no row sees may be NaN, which a zero weight would not hide.
            keys = start + np.flatnonzero(seen[:, start : start + TILE].any(0))
            if not len(keys):
                continue
            k = operand(key_pages, key_scale, page_table[b], keys)
            if value_pages is None:
                v = k[..., :LATENT]
                s = _matmul(q[..., :LATENT], v.swapaxes(1, 2))
                s += _matmul(q[..., LATENT:], k[..., LATENT:].swapaxes(1, 2))
            else:
                v = operand(value_pages, value_scale, page_table[b], keys)
                s = _matmul(q, k.swapaxes(1, 2))
            if logit_softcap is None:
                s *= scale * LOG2E
            else:
                s = np.tanh(s * (scale / F32(logit_softcap))) * (F32(logit_softcap) * LOG2E)
            if alibi_slopes is not None:
                steps = keys if is_causal else -abs(position[:, None] - keys)
                s += _per_head(alibi_slopes) * LOG2E * steps.astype(F32)
            s = np.where(seen[:, keys], s, -np.inf)
            new_top = np.maximum(top, s.max(2, keepdims=True))
            base = np.where(new_top == -np.inf, 0, new_top)
            p, decay, top = np.exp2(s - base), np.exp2(top - base), new_top
            total = total * decay + p.sum(2, keepdims=True)
            acc *= decay
            acc += _matmul(_round(p, query.dtype), v)
        empty = top == -np.inf
        if sinks is not None:
            sink = (_per_head(sinks) + shift) * LOG2E
            base = np.maximum(np.maximum(top, sink), MASKED)
            decay, top = np.exp2(top - base), base
            total = total * decay + np.exp2(sink - base)
            acc *= decay
        total[empty] = 1
        lse = top * LN2 + np.log(total) - shift
        lse = np.where(empty, -np.inf if sinks is None else _per_head(sinks), lse)
        output[rows], residual[rows] = (acc * (1 / total)).swapaxes(0, 1), lse[..., 0].T
    return (output, residual) if return_residual else output


def split(
    query, key_pages, value_pages, page_table, query_starts, key_lengths, *, scale=None,
    local_window_size=None, logit_softcap=None, sinks=None, return_residual=False,
    key_scale=None, value_scale=None, alibi_slopes=None, attention_chunk=None, is_causal=True,
    tree_mask=None, key_indices=None,
):  # fmt: skip
    """Flash-decoding: parts stored in the query's dtype, then merged by their logsumexps."""
    output, residual = _results(query, value_pages)
    heads, groups = query.shape[1], key_pages.shape[2]
    # The cache's scales are folded into the logits and the output, so no page is rescaled.
    k_scale, v_scale = (
        _per_head(np.broadcast_to(1 if x is None else x, groups).repeat(heads // groups))
        for x in (key_scale, key_scale if value_pages is None else value_scale)
    )
    k_scale = k_scale * F32(query.shape[2] ** -0.5 if scale is None else scale)
    limits = local_window_size, attention_chunk, is_causal, tree_mask, key_indices
    for b, rows, position, seen in _sequences(query_starts, key_lengths, *limits):
        q = np.ascontiguousarray(query[rows].swapaxes(0, 1), F32)
        every = np.arange(seen.shape[1])
        if key_indices is None:
            size = 16 * -(-len(every) // (16 * SPLITS))
            parts = [every // size == i for i in range(SPLITS)]
        else:
            lists = np.array_split(key_indices[rows], SPLITS, axis=1)
            parts = [np.array([np.isin(every, row) for row in part]) for part in lists]
        # The sink is one more part, with no output.
        lses = np.full((SPLITS + 1, heads, len(rows), 1), -np.inf, F32)
        if sinks is not None:
            lses[-1] = _per_head(sinks)
        stored = {}
        for i, part in enumerate(parts):
            mask = seen & part
            if not len(keys := np.flatnonzero(mask.any(0))):
                continue
            k = _load(key_pages, page_table[b], keys)
            v = k[..., :LATENT] if value_pages is None else _load(value_pages, page_table[b], keys)
            s = _matmul(q, k.swapaxes(1, 2)) * k_scale
            if logit_softcap is not None:
                s = F32(logit_softcap) * np.tanh(s / F32(logit_softcap))
            if alibi_slopes is not None:
                s -= _per_head(alibi_slopes) * abs(position[:, None] - keys).astype(F32)
            s = np.where(mask[:, keys], s, -np.inf)
            top = s.max(2, keepdims=True)
            p = np.exp(s - np.maximum(top, MASKED))
            total = np.maximum(p.sum(2, keepdims=True), 1)  # Only an empty row sums to less.
            stored[i] = _round(_matmul(p, v) * (v_scale / total), query.dtype)
            lses[i] = top + np.log(total)
        top = lses.max(0)
        shares = np.exp(lses - np.maximum(top, MASKED))
        total = np.maximum(shares.sum(0), 1)
        if stored:
            output[rows] = sum(o * (shares[i] / total) for i, o in stored.items()).swapaxes(0, 1)
        residual[rows] = (top + np.log(total))[..., 0].T
    return (output, residual) if return_residual else output


def gather(
    query, key_pages, value_pages, page_table, query_starts, key_lengths, *, scale=None,
    local_window_size=None, logit_softcap=None, sinks=None, return_residual=False,
    key_scale=None, value_scale=None, alibi_slopes=None, attention_chunk=None, is_causal=True,
    tree_mask=None, key_indices=None,
):  # fmt: skip
    """Gathered keys, a pre-scaled query, a finite mask and one softmax with rounded weights."""
    output, residual = _results(query, value_pages)
    scale = query.shape[2] ** -0.5 if scale is None else float(scale)
    # A scale above one could overflow a float16 query, so its power of two is applied later.
    later = F32(2.0 ** np.frexp(scale)[1] if abs(scale) > 1 else 1)
    sink = MASKED if sinks is None else _per_head(sinks)
    limits = local_window_size, attention_chunk, is_causal, tree_mask, key_indices
    for b, rows, position, seen in _sequences(query_starts, key_lengths, *limits):
        q = _round(query[rows].astype(F32) * (F32(scale) / later), query.dtype).swapaxes(0, 1)
        used = np.flatnonzero(seen.any(0))
        k = _load(key_pages, page_table[b], used)
        k *= _per_head(1 if key_scale is None else key_scale)
        v = k[..., :LATENT]
        if value_pages is not None:
            v = _load(value_pages, page_table[b], used)
            v *= _per_head(1 if value_scale is None else value_scale)
        blocks = [(slice(None), slice(None))]
        if key_indices is not None:
            picks = (np.searchsorted(used, x[np.isin(x, used)]) for x in key_indices[rows])
            blocks = [(slice(i, i + 1), pick) for i, pick in enumerate(picks)]
        for block, pick in blocks:
            keys = used[pick]
            s = _matmul(q[:, block], k[:, pick].swapaxes(1, 2)) * later
            if logit_softcap is not None:
                s = np.tanh(s * F32(1 / logit_softcap)) * F32(logit_softcap)
            if alibi_slopes is not None:
                s -= _per_head(alibi_slopes) * abs(position[block, None] - keys).astype(F32)
            s = np.where(mask := seen[block, keys], s, MASKED)
            top = np.maximum(s.max(2, keepdims=True, initial=MASKED), sink)
            p = np.exp(s - top) * mask  # A finite mask alone would average an empty row's values.
            total = np.maximum(p.sum(2, keepdims=True) + np.exp(sink - top), 1)
            if len(keys):
                weights = _round(p / total, query.dtype)
                output[rows[block]] = _matmul(weights, v[:, pick]).swapaxes(0, 1)
            residual[rows[block]] = (top + np.log(total))[..., 0].T
    return (output, residual) if return_residual else output


CORRECT = {
    "tiles with an online softmax in base 2 and rounded weights": flash,
    "split keys with rounded partial outputs, merged by logsumexp": split,
    "gathered keys with a rounded pre-scaled query and a finite mask": gather,
}
