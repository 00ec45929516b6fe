"""A small kernel with the conventions of vLLM. docs/paged.md checks it step by step."""

import jax
import jax.numpy as jnp


def attend(q, k, v, kv_cache, slot_mapping, block_table, query_start_loc, seq_lens, sliding_window):
    """Stores k and v in kv_cache [2,P,L,K,H] at slot_mapping, where -1 stores nothing.

    `sliding_window` counts the query's own key, and 0 turns it off.
    """
    (Q, N, H), (_, P, L, K, _) = q.shape, kv_cache.shape
    slots = jnp.where(slot_mapping < 0, P * L, slot_mapping)
    kv_cache = kv_cache.at[:, slots // L, slots % L].set(jnp.stack([k, v]), mode="drop")
    grouped = q.astype(jnp.float32).reshape(Q, K, N // K, H) * H**-0.5

    def add_sequence(b, output):
        keys, values = kv_cache[:, block_table[b]].reshape(2, -1, K, H).astype(jnp.float32)
        row, key = jnp.arange(Q)[:, None, None, None], jnp.arange(len(keys))
        values = jnp.where(key[:, None, None] < seq_lens[b], values, 0)  # The rest may be NaN.
        behind = seq_lens[b] - query_start_loc[b + 1] + row - key
        seen = (behind >= 0) & ((behind < sliding_window) | (sliding_window == 0))
        probs = jax.nn.softmax(jnp.einsum("QKGH,SKH->QKGS", grouped, keys), where=seen)
        own = (query_start_loc[b] <= row) & (row < query_start_loc[b + 1])
        return jnp.where(own, jnp.einsum("QKGS,SKH->QKGH", probs, values), output)

    output = jax.lax.fori_loop(0, len(seq_lens), add_sequence, jnp.zeros_like(grouped))
    return output.reshape(q.shape).astype(q.dtype), kv_cache
