"""For each fault, a function that builds (args, kwargs) of a valid call on which it shows."""

from functools import partial

import ml_dtypes
import numpy as np

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def dense(count, length, **options):
    rng = np.random.default_rng(0)
    shapes = [(1, count, 8, 64), (1, length, 2, 64), (1, length, 2, 64)]
    return tuple(rng.standard_normal(shape).astype(BF16) for shape in shapes), options


def paged(count, length, *, heads=8, page=16, fp8=False, unused=0.0, is_latent=False, **options):
    """One sequence on shuffled pages. Page 0 and the last page's tail hold `unused`."""
    rng = np.random.default_rng(0)
    key_heads, size = (1, 576) if is_latent else (2, 64)
    table = 1 + rng.permutation(-(-length // page)).astype(np.int32)
    positions = np.arange(length)

    def cache():
        pages = np.full((len(table) + 1, page, key_heads, size), unused)
        filled = rng.standard_normal((length, key_heads, size))
        pages[table[positions // page], positions % page] = filled
        return pages.astype(FP8 if fp8 else BF16)

    if fp8:
        options["key_scale"] = options["value_scale"] = np.array(0.5, np.float32)
    query = rng.standard_normal((count, heads, size)).astype(BF16)
    layout = table[None], np.array([0, count], np.int32), np.array([length], np.int32)
    return (query, cache(), None if is_latent else cache(), *layout), options


latent = partial(paged, heads=16, is_latent=True)


def indices(*row):
    return np.array([row], np.int32)


def star(count):
    """A tree in which every other token is a child of the first."""
    return np.eye(count, dtype=bool) | (np.arange(count) == 0)


def slopes():
    return 2 ** -np.linspace(0.5, 4, 8, dtype=np.float32)


EXAMPLES = {
    "latent_folded_heads_lose_a_split": lambda: latent(1, 40, heads=32, fp8=True),
    "latent_drafts_see_the_future": lambda: latent(4, 12),
    "latent_page_of_one_is_packed": lambda: latent(1, 12, page=1),
    "latent_empty_splits_count": lambda: latent(1, 12),
    "latent_last_page_tail_is_read": lambda: latent(1, 13, page=4, unused=np.nan),
    "latent_values_miss_the_scale": lambda: latent(1, 12, fp8=True),
    "topk_empty_first_block_is_nan": lambda: latent(1, 40, key_indices=indices(*[-1] * 16, 3, 9)),
    "topk_padding_attends_slot_zero": lambda: latent(1, 40, key_indices=indices(9, 3, -1, -1)),
    "topk_padding_multiplies_slot_zero": lambda: latent(
        1, 40, fp8=True, unused=np.nan, key_indices=indices(9, 3, -1, -1)
    ),
    "topk_drops_sinks": lambda: latent(
        1, 40, key_indices=indices(9, 3), sinks=np.ones(16, np.float32)
    ),
    "topk_reads_wrong_key_head": lambda: paged(1, 40, key_indices=indices(9, 3)),
    "tree_mask_misread_under_window": lambda: paged(4, 40, tree_mask=star(4), local_window_size=8),
    "tree_mask_skipped_below_diagonal": lambda: paged(24, 72, tree_mask=star(24)),
    "tree_mask_ignored": lambda: paged(4, 12, tree_mask=star(4)),
    "alibi_grouped_decode": lambda: dense(
        1, 40, is_causal=True, causal_alignment="bottom-right", alibi_slopes=slopes()
    ),
    "alibi_bias_in_16_bits": lambda: paged(1024, 1024, alibi_slopes=slopes()),
    "chunk_ignored_in_decode": lambda: paged(1, 40, attention_chunk=32),
    "chunk_takes_slots_for_pages": lambda: paged(4, 40, attention_chunk=32),
    "noncausal_tile_padding_counts": lambda: paged(4, 16, is_causal=False),
    "empty_row_residual_is_plus_inf": lambda: dense(
        4, 2, is_causal=True, causal_alignment="bottom-right", return_residual=True
    ),
}
