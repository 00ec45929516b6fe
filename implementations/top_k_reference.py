"""Top-k attention: each query gathers the keys that it names, and attends to those alone.

Axes: Q query rows, I indices a row, L slots a page, N query heads, K key heads, G = N / K,
H head dim, V value dim. An engine names no key that lies ahead, so there is no causal mask.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pytest_attn_conformance import paged_attention_impl


@paged_attention_impl(value_dim=True)
def paged_attention(
    query: Array,
    key_pages: Array,
    value_pages: Array,
    page_table: Array,
    query_starts: Array,
    key_lengths: Array,
    *,
    key_indices: Array,
    scale: float | None = None,
    return_residual: bool = False,
) -> Any:
    (Q, N, H), (_, L, K, _) = query.shape, key_pages.shape
    sequence = (jnp.arange(Q)[:, None] >= query_starts[None, 1:]).sum(1)
    page, slot = page_table[sequence[:, None], key_indices // L], key_indices % L
    named = (key_indices >= 0)[..., None, None]
    # A weight of zero would not stop a NaN in whatever slot -1 leads to.
    keys = jnp.where(named, key_pages[page, slot].astype(jnp.float32), 0)
    values = jnp.where(named, value_pages[page, slot].astype(jnp.float32), 0)

    grouped = query.astype(jnp.float32).reshape(Q, K, N // K, H)
    logits = (H**-0.5 if scale is None else scale) * jnp.einsum("QKGH,QIKH->QIKG", grouped, keys)
    # A row with no key gets weights of zero, and a residual of -inf.
    weights = jax.nn.softmax(logits, axis=1, where=named)
    residual = jax.nn.logsumexp(logits, axis=1, where=named).reshape(Q, N)
    output = jnp.einsum("QIKG,QIKV->QKGV", weights, values).reshape(Q, N, -1).astype(query.dtype)
    return (output, residual) if return_residual else output
