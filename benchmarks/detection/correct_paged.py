"""Three correct paged kernels that are built differently, and round where real ones do."""

import jax
import jax.numpy as jnp

from pytest_attn_conformance import paged_attention_impl

SPLITS = 4
F32 = jnp.float32


def rounded(x, dtype):
    """A cast there and back would be skipped under jit."""
    info = jnp.finfo(dtype)
    return x if dtype == F32 else jax.lax.reduce_precision(x, 8, info.nmant)


def kernel(attend, symmetric=False):
    """Around `attend`, which gives each row's output and logsumexp without the sink."""

    @paged_attention_impl(scales=["tensor", "head", "token", "static"], strict=["nan-padding"])
    def paged_attention(
        query,
        key_pages,
        value_pages,
        page_table,
        query_starts,
        key_lengths,
        *,
        scale=None,
        local_window_size=None,
        logit_softcap=None,
        sinks=None,
        return_residual=False,
        key_scale=None,
        value_scale=None,
        new_key=None,
        new_value=None,
    ):
        (Q, N, H), (P, L, K, _) = query.shape, key_pages.shape
        row = jnp.arange(Q)
        sequence = jnp.searchsorted(query_starts, row, side="right") - 1
        position = key_lengths[sequence] - query_starts[sequence + 1] + row
        scales = [
            jnp.broadcast_to(1.0 if x is None else x, (P, L, K)) for x in (key_scale, value_scale)
        ]
        pages = [key_pages, value_pages]
        if new_key is not None:
            page = jnp.where(row < query_starts[-1], page_table[sequence, position // L], P)
            for i, new in enumerate((new_key, new_value)):
                if key_scale is not None:
                    new = quantised(new, scales[i][page, position % L], pages[i].dtype, symmetric)
                pages[i] = pages[i].at[page, position % L].set(new, mode="drop")

        def bend(logits):
            return logit_softcap * jnp.tanh(logits / logit_softcap) if logit_softcap else logits

        def one_row(q, table, last):
            first = 0 if local_window_size is None else jnp.maximum(last - local_window_size, 0)
            q = q.astype(F32).reshape(K, N // K, H) * (H**-0.5 if scale is None else scale)
            return attend(q, pages, scales, table, first, last, bend, query.dtype)

        rows = (query, page_table[sequence], position)
        output, lse = jax.lax.map(lambda x: one_row(*x), rows, batch_size=min(Q, 16))
        output, lse = output.reshape(Q, N, H), lse.reshape(Q, N)
        if sinks is not None:
            output *= jax.nn.sigmoid(lse - sinks.astype(F32))[..., None]
            lse = jnp.logaddexp(lse, sinks.astype(F32))
        results = [output.astype(query.dtype), *[lse] * return_residual]
        results += pages * (new_key is not None)
        return tuple(results) if len(results) > 1 else results[0]

    return paged_attention


def quantised(new, scale, dtype, symmetric):
    quotient = new.astype(F32) * (1 / scale[..., None])
    if dtype != jnp.int8:
        return quotient.clip(-448, 448).astype(dtype)
    if symmetric:  # Ties go away from zero.
        return jnp.trunc(quotient + jnp.sign(quotient) / 2).clip(-127, 127).astype(dtype)
    return quotient.round().clip(-128, 127).astype(dtype)


def load(pages, scales, page, seen):
    """The stored keys and values of these pages, then their scales, with zero where not seen."""
    flat = (x[page].reshape(len(seen), *x.shape[2:]).astype(F32) for x in (*pages, *scales))
    return [jnp.where(seen.reshape(-1, *[1] * (x.ndim - 1)), x, 0) for x in flat]


def gather(q, pages, scales, table, first, last, bend, dtype):
    """One softmax over all keys. The query, the keys, the values and the weights are rounded."""
    key = jnp.arange(table.size * pages[0].shape[1])
    seen = (first <= key) & (key <= last)
    k, v, k_scale, v_scale = load(pages, scales, table, seen)
    k, v = rounded(k * k_scale[..., None], dtype), rounded(v * v_scale[..., None], dtype)
    logits = jnp.where(seen, bend(jnp.einsum("KGH,SKH->KGS", rounded(q, dtype), k)), -jnp.inf)
    probs = rounded(jax.nn.softmax(logits), dtype)
    return jnp.einsum("KGS,SKH->KGH", probs, v), jax.nn.logsumexp(logits, -1)


def page_by_page(q, pages, scales, table, first, last, bend, dtype):
    """An online softmax over the visible pages. The scales go on the logits and the weights."""
    L = pages[0].shape[1]

    def step(m, state):
        largest, total, output = state
        key = m * L + jnp.arange(L)
        seen = (first <= key) & (key <= last)
        k, v, k_scale, v_scale = load(pages, scales, table[m], seen)
        logits = bend(jnp.einsum("KGH,SKH->KGS", q, k) * k_scale.T[:, None])
        logits = jnp.where(seen, logits, -jnp.inf)
        higher = jnp.maximum(largest, logits.max(-1))
        weights, decay = jnp.exp(logits - higher[..., None]), jnp.exp(largest - higher)
        added = jnp.einsum("KGS,SKH->KGH", rounded(weights * v_scale.T[:, None], dtype), v)
        return higher, total * decay + weights.sum(-1), output * decay[..., None] + added

    start = jnp.full(q.shape[:2], -jnp.inf), jnp.zeros(q.shape[:2]), jnp.zeros(q.shape)
    end = jnp.minimum(last // L + 1, len(table))
    largest, total, output = jax.lax.fori_loop(first // L, end, step, start)
    return output / total[..., None], largest + jnp.log(total)


def split_keys(q, pages, scales, table, first, last, bend, dtype):
    """Each split's output is rounded, and a split may be empty. The exponent is in base 2."""
    key = jnp.arange(table.size * pages[0].shape[1])
    seen = (first <= key) & (key <= last)
    k, v, k_scale, v_scale = load(pages, scales, table, seen)
    logits = bend(jnp.einsum("KGH,SKH->KGS", q, k * k_scale[..., None])) / jnp.log(2.0)
    split = key // (last // SPLITS + 1) == jnp.arange(SPLITS)[:, None, None, None]
    logits = jnp.where(seen & split, logits, -jnp.inf)
    largest = logits.max(-1, keepdims=True)
    weights = jnp.exp2(logits - jnp.where(jnp.isfinite(largest), largest, 0))
    total = weights.sum(-1, keepdims=True)
    parts = jnp.einsum("XKGS,SKH->XKGH", weights, v * v_scale[..., None]) / total.clip(1e-30)
    shares = total * jnp.exp2(largest - largest.max(0))
    output = (shares * rounded(parts, dtype)).sum(0) / shares.sum(0)
    return output, ((largest.max(0) + jnp.log2(shares.sum(0))) * jnp.log(2.0))[..., 0]


CORRECT = {
    "a gather": kernel(gather),
    "page by page": kernel(page_by_page, symmetric=True),
    "split keys": kernel(split_keys),
}
