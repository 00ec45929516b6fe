import jax.numpy as jnp
from engine import attend

from pytest_attn_conformance import paged_attention_impl


@paged_attention_impl(dtypes=["bfloat16"], page_sizes=[16, 32], head_dims=[64, 128])
def paged(q, keys, values, table, starts, lengths, *, new_key, new_value, local_window_size=None):
    row, L = jnp.arange(len(q)), keys.shape[1]
    sequence = jnp.searchsorted(starts, row, side="right") - 1
    position = lengths[sequence] - starts[sequence + 1] + row
    slots = jnp.where(row < starts[-1], table[sequence, position // L] * L + position % L, -1)
    window = 0 if local_window_size is None else local_window_size + 1
    cache = jnp.stack([keys, values])
    output, cache = attend(q, new_key, new_value, cache, slots, table, starts, lengths, window)
    return output, cache[0], cache[1]
