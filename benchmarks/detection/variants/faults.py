"""Twenty model-written faults of attention variants, each after a public report.

They were written without sight of the test plan. `applies` holds a report's trigger, less any
condition on the GPU or on engine state. "Assumed:" marks what the report left open.

Engines send each sequence of a mixed batch to a decode or a prefill kernel, so triggers are
judged per sequence, and "decode" means a sequence with one query unless a fault says otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from .models import Dense, Paged, dense_function, paged_function, with_extra_key

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


@dataclass(frozen=True)
class Fault:
    form: str
    function: Callable


CORRECT = {
    "dense": dense_function(Dense()),
    "paged": paged_function(Paged()),
    "latent": paged_function(Paged()),
}
FAULTS: dict[str, Fault] = {}


def fault(name, form):
    def register(kernel):
        build = dense_function if form == "dense" else paged_function
        FAULTS[name] = Fault(form, build(kernel()))
        return kernel

    return register


def is_16_bit(array):
    return array.dtype.itemsize == 2


def page_size(s):
    return s.call.key_pages.shape[1]


def with_options(s, **options):
    return replace(s, call=SimpleNamespace(**(vars(s.call) | options)))


def zeroed(loaded, missing):
    return tuple(np.where(missing[:, None, None], 0, x) for x in loaded)


# Latent attention


# vllm 46952: FP8 decode has native kernels for 16, 64 and 128 heads. Other counts above 16 are
# folded into groups of 16, whose reduction is wrong (cosine 0.69 at 32 heads).
# Assumed: the reduction keeps the first of two splits, which gives about that cosine.
@fault("latent_folded_heads_lose_a_split", "latent")
class FoldedHeads(Paged):
    def applies(self, s):
        folded = s.heads > 16 and s.heads not in (64, 128)
        return folded and s.count == 1 and s.call.key_pages.dtype == FP8

    def visible(self, s):
        seen = super().visible(s)
        return seen & (2 * (seen.cumsum(axis=1) - 1) < seen.sum(axis=1, keepdims=True))


# tokenspeed 469: with several draft tokens, the 16-bit decode kernel masks by length only. The
# FP8 kernel is right.
# Assumed: the decode kernel takes up to 8 tokens, the count in the report, and no tree.
@fault("latent_drafts_see_the_future", "latent")
class DraftsSeeTheFuture(Paged):
    def applies(self, s):
        return 1 < s.count <= 8 and is_16_bit(s.call.key_pages) and s.tree is None

    def visible(self, s):
        return super().visible(with_options(s, is_causal=False))


# sglang-jax 1074: slots are packed into 32-bit words and the page size is inferred from the
# packed shape, so pages of one bfloat16 slot are addressed as pages of two.
# Assumed: the spare slots hold zeros, and other narrow types follow the same packing rule.
@fault("latent_page_of_one_is_packed", "latent")
class PackedPages(Paged):
    def applies(self, s):
        return page_size(s) == 1 and s.call.key_pages.dtype.itemsize < 4

    def load(self, s, columns):
        packing = 4 // s.call.key_pages.dtype.itemsize
        return zeroed(super().load(s, columns // packing), columns % packing != 0)


# aiter 3641: a decode with fewer keys than splits merges its empty splits. By aiter 3542, the
# kernel for at most 16 heads and bfloat16 takes 256 // batch splits.
# Assumed: an empty split counts as a zero value of logit 0, and pages of any size reach the
# kernel, flattened to slots by its caller.
@fault("latent_empty_splits_count", "latent")
class EmptySplits(Paged):
    def empty_splits(self, s):
        batch = np.count_nonzero(np.diff(s.call.query_starts) == 1)
        return max(1, 256 // batch) - s.length

    def applies(self, s):
        served = s.count == 1 and s.heads <= 16 and s.call.key_pages.dtype == BF16
        return served and self.empty_splits(s) > 0

    def attend(self, s):
        return with_extra_key(super().attend(s), np.log(self.empty_splits(s)))


# flashinfer 941 and 942: the unfilled slots of the last page get weight zero, but are still
# multiplied in, so a NaN there reaches the output.
# Assumed: the kernel serves 16-bit caches only.
@fault("latent_last_page_tail_is_read", "latent")
class LastPageTail(Paged):
    def applies(self, s):
        return s.length % page_size(s) != 0 and is_16_bit(s.call.key_pages)

    def attend(self, s):
        output, residual = super().attend(s)
        _, tail = self.load(s, s.length + np.arange(-s.length % page_size(s)))
        return output + (0 * tail).sum(axis=0), residual


# sglang 34765: the scale of an FP8 cache is applied to the logits but not to the values.
@fault("latent_values_miss_the_scale", "latent")
class UnscaledValues(Paged):
    def applies(self, s):
        return s.call.key_pages.dtype == FP8 and s.call.key_scale is not None

    def load(self, s, columns):
        keys, values = super().load(s, columns)
        return keys, values / s.call.key_scale


# Top-k indices


# vllm 48364 and 48366: in the bfloat16 sparse kernel, a row whose first 16 indices are all -1
# subtracts -inf from -inf and stays NaN, whatever follows.
@fault("topk_empty_first_block_is_nan", "latent")
class EmptyFirstBlock(Paged):
    def applies(self, s):
        return s.indices is not None and s.query.dtype == BF16

    def attend(self, s):
        output, residual = super().attend(s)
        spoilt = (s.indices[:, :16] < 0).all(axis=1)
        output[spoilt], residual[spoilt] = np.nan, np.nan
        return output, residual


# vllm 45324: in decode, translating indices to cache slots turns -1 into slot 0, which is then
# attended like any other key, once for each -1.
@fault("topk_padding_attends_slot_zero", "latent")
class PaddingAttends(Paged):
    def applies(self, s):
        return s.indices is not None and s.count == 1 and (s.indices < 0).any()

    def attend(self, s):
        key, value = self.read(s, [0], [0])
        logit = self.logits(s, s.query, key)[..., 0] + np.log((s.indices < 0).sum())
        return with_extra_key(super().attend(s), logit, value)


# vllm 57156 and 57158: the FP8 sparse decode kernel loads slot 0 for -1 and masks only its
# logit, so a NaN in slot 0 reaches the output. By flashinfer 4336, it takes up to 64 tokens.
# Assumed: heads of 576 channels behave like those of the reported model.
@fault("topk_padding_multiplies_slot_zero", "latent")
class PaddingMultiplies(Paged):
    def applies(self, s):
        served = s.call.key_pages.dtype == FP8 and s.call.query_starts[-1] <= 64
        return served and s.indices is not None

    def attend(self, s):
        output, residual = super().attend(s)
        output[(s.indices < 0).any(axis=1)] += 0 * self.read(s, [0], [0])[1]
        return output, residual


# vllm 54568: the sparse latent path does not pass the sinks on, in decode or in prefill.
@fault("topk_drops_sinks", "latent")
class DroppedSinks(Paged):
    def applies(self, s):
        return s.indices is not None

    def attend(self, s):
        return super().attend(replace(s, sinks=None))


# FlagGems 3759: a sparse kernel finds a program's key head by dividing by the group's heads
# instead of its head blocks. One key head hides the mistake.
# Assumed: blocks of 16 heads, and separate values, as the latent form has only one key head.
@fault("topk_reads_wrong_key_head", "paged")
class WrongKeyHead(Paged):
    def applies(self, s):
        return s.indices is not None and s.key_heads > 1

    def load(self, s, columns):
        heads = np.arange(s.key_heads) * -(-s.group // 16) // s.group
        return tuple(x[:, heads] for x in super().load(s, columns))


# Tree masks


# sglang 9279, described further in 39287: once a window clips the prefix, the flat mask, whose
# rows span the whole sequence, is read as if its rows spanned only the clipped one.
# Assumed: only the new tokens' columns are read from it, and the other limits still hold.
@fault("tree_mask_misread_under_window", "paged")
class WindowedTree(Paged):
    def applies(self, s):
        return s.tree is not None and s.window is not None and s.prefix > s.window[0]

    def visible(self, s):
        flat = np.hstack([np.ones((s.count, s.prefix), bool), s.tree]).ravel()
        kept, new = s.window[0], np.arange(s.count)
        return super().visible(replace(s, tree=flat[new[:, None] * (kept + s.count) + kept + new]))


# FastDeploy 3514: the kernel for 16-bit caches masks no key tile that lies wholly before a query
# tile's first token, which is safe for a causal mask but not for a tree.
# Assumed: query tiles of 16 (token, head) rows and key tiles of 64.
@fault("tree_mask_skipped_below_diagonal", "paged")
class UnmaskedTiles(Paged):
    def applies(self, s):
        return s.tree is not None and is_16_bit(s.call.key_pages)

    def attend(self, s):
        new = np.arange(s.count)
        output, residual = super().attend(s)
        for member in range(s.group):
            first_token = (new * s.group + member) // 16 * 16 // s.group
            unmasked = s.prefix + new < ((s.prefix + first_token) // 64 * 64)[:, None]
            if (unmasked & ~s.tree).any():
                heads = slice(member, None, s.group)
                wrong = super().attend(replace(s, tree=s.tree | unmasked))
                output[:, heads], residual[:, heads] = (x[:, heads] for x in wrong)
        return output, residual


# sglang 20278: without latent attention, drafts are verified by a causal prefill kernel that
# takes no mask.
@fault("tree_mask_ignored", "paged")
class IgnoredTree(Paged):
    def applies(self, s):
        return s.call.value_pages is not None

    def visible(self, s):
        return super().visible(replace(s, tree=None))


# ALiBi


# flash-attention 540, a comment: ALiBi goes wrong in decode with grouped heads.
# Assumed: the cause is the shortcut that turns a group's heads into query rows, taken for 16-bit
# inputs with no window and a head size divisible by 8. Slopes are then indexed by key head, and
# the rows count as consecutive positions.
@fault("alibi_grouped_decode", "dense")
class GroupedDecode(Dense):
    def applies(self, s):
        served = is_16_bit(s.query) and s.window is None and s.query.shape[-1] % 8 == 0
        return served and s.count == 1 and s.group > 1

    def bias(self, s, positions, columns):
        key_head, member = np.divmod(np.arange(s.heads), s.group)
        rows = positions[:, None] + member - (s.group - 1)
        return -s.call.alibi_slopes[key_head, None] * np.abs(rows[..., None] - columns)


# HabanaAI vllm-fork 503: biases that are not held in float32 cost accuracy on long sequences.
# Assumed: one row of biases, relative to the last key, serves all of a sequence's causal queries
# in the query's dtype, and each query's constant offset is exact.
@fault("alibi_bias_in_16_bits", "paged")
class NarrowBias(Paged):
    def applies(self, s):
        return is_16_bit(s.query) and s.call.is_causal

    def bias(self, s, positions, columns):
        slopes, last = s.call.alibi_slopes[:, None], s.length - 1
        row = (slopes * (columns - last)).astype(s.query.dtype).astype(np.float32)
        return row + slopes * (last - positions)[:, None, None]


# Chunked attention


# TensorRT-LLM 4693: chunks limit the context phase but not generation.
@fault("chunk_ignored_in_decode", "paged")
class UnchunkedDecode(Paged):
    def applies(self, s):
        return s.count == 1

    def visible(self, s):
        return super().visible(with_options(s, attention_chunk=None))


# sglang 23757 and 32902: with chunks and pages of more than one slot, a table of each token's
# slot is used as the table of pages.
# Assumed: a page beyond the cache reads as zeros; the reports saw zeroed outputs and crashes.
@fault("chunk_takes_slots_for_pages", "paged")
class SlotsForPages(Paged):
    def applies(self, s):
        return s.call.attention_chunk is not None and page_size(s) > 1

    def load(self, s, columns):
        size = page_size(s)
        page, slot = self.address(s, columns // size)
        pages = page * size + slot
        outside = (pages < 0) | (pages >= len(s.call.key_pages))
        return zeroed(self.read(s, np.where(outside, 0, pages), columns % size), outside)


# Non-causal paged attention


# flashinfer 3716 and 3717: non-causal decode leaves its last tile of 256 keys unmasked, so the
# padding joins the denominator. By flashinfer 3360, the head size is a multiple of 64 and the
# inputs are narrower than float32.
# Assumed: the padding is zeros, and the decode kernel takes up to 8 tokens.
@fault("noncausal_tile_padding_counts", "paged")
class TilePadding(Paged):
    def applies(self, s):
        served = s.count <= 8 and is_16_bit(s.query) and s.query.shape[-1] % 64 == 0
        return served and not s.call.is_causal and s.length % 256 != 0

    def attend(self, s):
        return with_extra_key(super().attend(s), np.log(-s.length % 256))


# The residual of a row with no key


# flash-attention 978: a row with no key has the residual +inf.
# Assumed: 16-bit inputs only, as that library takes no others.
@fault("empty_row_residual_is_plus_inf", "dense")
class PositiveInfinity(Dense):
    def applies(self, s):
        return is_16_bit(s.query)

    def attend(self, s):
        output, residual = super().attend(s)
        return output, np.where(np.isneginf(residual), np.inf, residual)
