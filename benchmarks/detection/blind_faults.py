"""Subtle faults, written by a model that saw the contracts and the other faults, not the plan."""

import numpy as np

from .attention_model import BLOCK, F32, FLASH, LOWEST, floor_to, tile_position, uniform
from .lstm_model import LOOP, sigmoid
from .steps import faults_of

ATTENTION, LSTM = {}, {}
SPLIT = 128
"""The keys in one split of a decode kernel."""


def group(s):
    return s.N // s.K


def logsumexp(logits):
    peak = np.maximum(logits.max(-1, keepdims=True), LOWEST)
    return peak + np.log(np.exp(logits - peak).sum(-1, keepdims=True))


def splits(s):
    return [slice(i, i + SPLIT) for i in range(0, s.S, SPLIT)]


def with_zero_logits(count, divisor, s):
    """The divisor, had each row seen `count` more keys with logit 0 and value 0."""
    return divisor + np.where((s.total > 0) & (count > 0), count * np.exp(-s.largest), 0)


def idle_splits_counted(divisor, s):
    idle = -(-s.S // SPLIT) - np.maximum(-(-s.kv_len // SPLIT), 1)
    return with_zero_logits(idle.astype(F32), divisor, s)


def equal_splits(in_keys, s):
    count = -(-s.S // (2 * SPLIT))
    return in_keys & (s.col < floor_to(s.kv_len, count))


def merged_by_rounded_lse(out, s):
    if s.T > 4 or s.S <= SPLIT:
        return out
    lses = [logsumexp(s.logits[..., part]) for part in splits(s)]
    total = np.maximum(np.logaddexp.reduce([s.sinks + 0 * s.total, *map(s.rounded, lses)]), LOWEST)
    return sum(
        np.exp(s.rounded(lse) - total)
        * (np.exp(s.logits[..., part] - np.maximum(lse, LOWEST)) @ s.v[:, :, part])
        for part, lse in zip(splits(s), lses, strict=True)
    )


def largest_split_lse(lse, s):
    if s.S <= SPLIT:
        return lse
    return np.max([logsumexp(s.logits[..., part]) for part in splits(s)], 0).clip(LOWEST)


def packed_position(position, s):
    """A tile of 64 (row, head) pairs is taken to hold a whole number of rows."""
    packed = s.row * group(s) + (np.arange(s.N) % group(s))[:, None, None]
    row = packed // BLOCK * (BLOCK // group(s)) + packed % BLOCK // group(s)
    return position - s.row + row


def eight_queries(q, s):
    head = np.arange(s.N)
    return q[:, floor_to(head, group(s)) + head % group(s) % 8]


def halving_sum(owner, s):
    return owner * (np.arange(s.N) % group(s) < 2 ** (group(s).bit_length() - 1))


def swizzled_in_eights(out, s):
    programs = s.B * s.N
    launched = np.arange(programs) < max(floor_to(programs, 8), 8)
    return out * launched.reshape(s.B, s.N, 1, 1)


def whole_fragments(q, s):
    return q * (np.arange(s.H) < floor_to(s.H, 16)) if s.H > 16 else q


def below_diagonal(s):
    """Whether the whole tile is in the past of all its rows."""
    return floor_to(s.col) + BLOCK <= tile_position(s)


def one_masked_half_tile(past, s):
    if s.H <= 128:
        return past
    end = np.minimum(tile_position(s) + BLOCK, s.S)
    return past | (s.col < floor_to(end - 1, 32))


def ids_by_tile_ends(together, s):
    q_low, kv_low = s.q_ids[:, :, floor_to(s.row[:, 0])], s.kv_ids[..., floor_to(s.col[0])]
    q_high = s.q_ids[:, :, np.minimum(floor_to(s.row[:, 0]) + BLOCK, s.T) - 1]
    kv_high = s.kv_ids[..., np.minimum(floor_to(s.col[0]) + BLOCK, s.S) - 1]
    return together & (q_low <= kv_high) & (kv_low <= q_high)


def runs_of_ids(together, s):
    if not np.array_equal(s.q_ids.mT, s.kv_ids):
        return together
    run = (np.diff(s.kv_ids, prepend=s.kv_ids[..., :1]) != 0).cumsum(-1)
    return run.mT == run


def key_mask_as_length(mask, s):
    if mask.shape[1:] != (1, 1, s.S):
        return mask
    return s.col < mask.sum(-1, keepdims=True)


def flat_index_modulo(bias, s):
    """Program b * N + n reads slab (b * N + n) % slabs, which suits all but [B,1,T,S]."""
    slabs = bias.reshape(-1, *bias.shape[2:])
    return slabs[np.arange(s.B * s.N).reshape(s.B, s.N) % len(slabs)]


def faint_tiles_skipped(seen, s):
    bias = np.broadcast_to(s.bias, seen.shape)
    peaks = np.maximum.reduceat(bias, np.arange(0, s.S, BLOCK), -1)
    return seen & (peaks >= peaks.max(-1, keepdims=True) - 30)[..., s.col[0] // BLOCK]


def peak_before_scale(peak, s):
    if s.scale >= 0:
        return peak
    lowest = np.where(s.seen, s.biased, np.inf)[..., s.block].min(-1, keepdims=True)
    return np.maximum(s.largest, np.where(np.isfinite(lowest), lowest, LOWEST))


def half_atomics(d_bias, s):
    if not s.shared or s.given["bias"].dtype.itemsize > 2:
        return d_bias
    terms = np.moveaxis(s.d_logits, s.shared, range(len(s.shared))).reshape(-1, d_bias.size)
    return np.add.accumulate(terms.astype(s.dtype))[-1].astype(F32).reshape(d_bias.shape)


def summed_seeds(keep, s):
    if not s.rate:
        return keep
    streams = np.stack([uniform(int(s.seed) + i, (s.T, s.S)) for i in range(s.B + s.N)])
    return streams[np.arange(s.B)[:, None] + np.arange(s.N)] >= s.rate


def counter_of_padded_rows(dropped, s):
    """The backward pass counts random numbers in rows padded to a multiple of 4."""
    if not s.rate:
        return dropped
    padded = uniform(s.seed, (s.B, s.N, s.T, s.S + -s.S % 4))
    return (padded[..., : s.S] >= s.rate) * F32(s.boost)


# fmt: off
fault = faults_of(FLASH, "written blind", ATTENTION)

# Decode paths and split keys.
fault("idle splits merge with logsumexp 0", "decode+kvlen", divisor=idle_splits_counted)
fault("equal splits lose the remainder", "decode", in_keys=equal_splits)
# Shows with logits in the tens, where the splits' logsumexps are coarse.
fault("splits merged by half-precision logsumexps", "half+!dropout", out=merged_by_rounded_lse)
fault("decode residual is the largest split's", "decode+residual", residual=largest_split_lse)
fault("draft tokens see each other", "causal+bottom-right+wide", "is_causal is ignored$",
      past=lambda x, s: s.col < s.kv_len if s.T <= 8 else x)
fault("decode window starts on a page edge", "decode+window", "no left edge",
      near=lambda x, s: (floor_to(s.position - s.left, 16) <= s.col)
      & (s.col <= s.position + s.right))
fault("a single key's weight is 1 despite the sink", "sinks", "sinks is ignored",
      sink_weight=lambda x, s: x * (s.S > 1))

# Head packing, grids and head dims.
# Needs a group that does not divide 64, and more than 64 (row, head) pairs.
fault("packed tiles assume whole rows", "gqa|mqa+causal|window", position=packed_position)
fault("decode holds eight queries for a key head", "decode+gqa|mqa", q=eight_queries)
fault("group gradients summed by halving", "gqa|mqa", owner=halving_sum)
fault("swizzled grid drops its last programs", "causal+blocks", out=swizzled_in_eights)
fault("examples sorted by length, residual not restored", "kvlen+residual",
      residual=lambda x, s: x[np.argsort(-s.kv_len.ravel(), kind="stable")])
fault("half head dim cut to fragments of 16", "half", q=whole_fragments)
fault("wide heads halve the key tile, and mask only one", "causal", past=one_masked_half_tile)
fault("delta summed over the key dim", "value-dim",
      delta=lambda x, s: (s.d_out * s.saved_out)[..., : s.H].sum(-1, keepdims=True))

# Skipped tiles, and tiles that take the unmasked loop.
fault("a tile inside its first row's window is unmasked", "window+blocks",
      near=lambda x, s: x | below_diagonal(s)
      & (floor_to(s.col) >= tile_position(s) - s.left))
fault("unmasked tiles skip the softcap", "softcap+causal+blocks",
      capped=lambda x, s: np.where(below_diagonal(s), s.scores, x),
      slope=lambda x, s: np.where(below_diagonal(s), 1, x))
fault("tile skipping assumes ascending ids", "segments+blocks", together=ids_by_tile_ends)
# Shows when the scores make up for a bias that is 30 below the row's best.
fault("tiles with a faint bias are skipped", "bias+blocks", seen=faint_tiles_skipped)

# Wrappers that translate an option.
fault("a recurring id starts a new segment", "segments", together=runs_of_ids)
fault("square calls reuse the query ids", "segments+!wide+!tall", kv_ids=lambda x, s: s.q_ids.mT)
fault("segment ids ride in the input dtype", "segments+half", "segment_ids is ignored",
      together=lambda x, s: s.rounded(s.q_ids) == s.rounded(s.kv_ids))
fault("tail keys are padded with id 0", "segments+!causal+!kvlen+!mask+!window",
      divisor=lambda x, s: with_zero_logits((s.q_ids == 0) * F32(-s.S % BLOCK), x, s))
fault("a key mask becomes a length", "mask", mask=key_mask_as_length)
fault("mask packed in words, the last one all ones", "mask",
      mask=lambda x, s: x | (s.col >= floor_to(s.S, 32)) if x.shape[-1] > 32 else x)
fault("a three-axis bias is per example when it fits", "bias+!unbatched",
      bias=lambda x, s: x.swapaxes(0, 1) if s.given["bias"].shape[:-2] == (s.B,) else x)
fault("bias slab found by a modulo", "bias", bias=flat_index_modulo)
fault("negative offset clamped", "offset", "query_offset is ignored",
      offset=lambda x, s: max(x, 0))

# Arithmetic.
fault("a small rise of the maximum skips the rescale", "blocks",
      rescale=lambda x, s: np.where(x > 0.9, 1, x))
# Needs a negative scale and logits that span more than 88.
fault("maximum taken before the scale", "scale", peak=peak_before_scale)
# Needs many similar logits, and values in the hundreds with one sign.
fault("sum cast to float16 before the division", "float16",
      out=lambda x, s: s.rounded(s.sum) / s.divisor)
fault("shared dbias added up by half-precision atomics", "half+bias", d_bias=half_atomics)

# Backward only.
fault("backward starts at the unshifted diagonal tile", "causal+blocks+offset|bottom-right",
      factors_again=lambda x, s: x * (floor_to(s.col) <= s.row),
      dk=lambda x, s: s.scale * ((s.d_scores * (floor_to(s.col) <= s.row)).mT @ s.q))
fault("dkey's row range does not mirror the window", "window+blocks+!causal",
      dk=lambda x, s: s.scale * ((s.d_scores
      * (tile_position(s) <= floor_to(s.col) + BLOCK - 1 + s.right)
      * (tile_position(s) + BLOCK - 1 >= floor_to(s.col) - s.left)).mT @ s.q))
# Needs a hidden logit that is 88 above its row's logsumexp.
fault("backward masks by multiplying", probs=lambda x, s: np.where(
      s.total > 0, np.exp(s.biased_again - s.saved_lse) * s.seen_again, 0))
fault("dsinks keeps the last query tile", "sinks+blocks",
      d_sinks=lambda x, s: x * (s.row >= floor_to(s.T - 1)))

# Dropout.
# Example b, head n + 1 and example b + 1, head n drop the same probabilities.
fault("dropout seeded with example plus head", "dropout", keep=summed_seeds)
fault("backward's dropout counter has padded rows", "dropout", saved_dropped=counter_of_padded_rows)
fault("dropout threshold floored to a byte", "dropout",
      keep=lambda x, s: uniform(s.seed, s.logits.shape) >= int(256 * s.rate) / 256)
fault("residual summed after dropout", "dropout+residual",
      residual=lambda x, s: logsumexp(s.logits + np.log(s.dropped)).clip(LOWEST) if s.rate else x)
# fmt: on


def cell(z, c):
    i, f, g, o = np.split(z, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def padded_to_chunks(final, s):
    h, c = final
    for _ in range(-s.T % 16 if s.T > 16 and not s.reverse else 0):
        h, c = cell(h @ s.U + s.b, c)
    return h, c


def remainder_last(order, s):
    whole = floor_to(s.T, 32)
    return [*range(whole)[::-1], *range(whole, s.T)[::-1]] if s.reverse else order


def updated_in_place(z, s):
    """Units from 128 on read the first tile's new h."""
    if s.H <= 128:
        return z
    early = np.arange(s.H) < 128
    h = np.where(early, cell(z, s.c)[0], s.h)
    return np.where(np.tile(early, 4), z, z + (h - s.h) @ s.U)


def left_packed(y, s):
    return np.take_along_axis(y, np.argsort(~s.valid, 1, kind="stable")[..., None], 1)


def wavefront_mask(steps, s):
    """Layer l runs l ticks late, and reads the mask at the tick."""
    return steps[:, np.minimum(np.arange(s.T) + s.index, s.T - 1)]


def blended(next_c, s):
    projected = s.rounded(s.x[:, s.t] @ s.W)
    return np.where(np.isfinite(projected).reshape(s.B, 4, s.H).all(1) | s.live, next_c, np.nan)


def state_from_y(dU, s):
    """The previous h is read from y, which is zero at a padded step."""
    if not hasattr(s, "dz"):
        return dU
    before = s.t + 1 if s.reverse else s.t - 1
    if not 0 <= before < s.T:
        return dU
    return dU + (s.y[:, before] - s.h).T @ s.dz


def whole_batch_tiles(db, s):
    return db - s.dz[floor_to(s.B, 4) :].sum(0) if hasattr(s, "dz") and s.B > 4 else db


def stale_checkpoint(dzf, s):
    """At the first step of each later chunk, the previous cell is read from c0."""
    done = s.order.index(s.t)
    return s.d_new_c * s.c0[0] * s.f * (1 - s.f) if done and done % 128 == 0 else dzf


def top_layer_only(cotangent, s):
    return cotangent * (np.arange(len(cotangent)) >= len(cotangent) - s.directions)[:, None, None]


def empty_examples_unwritten(gradients, s):
    return gradients | {n: gradients[n] * s.valid.any(1)[:, None] for n in ("h0", "c0")}


# fmt: off
fault = faults_of(LOOP, "written blind", LSTM)
fault("time padded to chunks of 16 without a mask", "!lengths+!mask", final=padded_to_chunks)
fault("reversed chunks run the remainder last", "reverse|bidirectional", order=remainder_last)
fault("hidden tiles update h in place", z=updated_in_place)
fault("a mask that starts true is taken for lengths", "mask", "read as right padding",
      mask=lambda x, s: np.arange(s.T) < x.sum(1)[:, None] if x[:, 0].all() else x)
fault("packed steps are not scattered back", "mask+!stacked", sequence=left_packed)
fault("a tile of four examples stops with its first", "lengths",
      lengths=lambda x, s: np.minimum(x, x[floor_to(np.arange(s.B), 4)]))
fault("pipelined layers read the mask at the tick", "deep+!bidirectional+lengths|mask",
      steps=wavefront_mask)
fault("single-step inference skips the mask", "!training+lengths|mask", "seq_lengths is ignored",
      valid=lambda x, s: x | (s.T == 1))
# Needs float16, and padding so large that its projection overflows.
fault("padding blended out after an overflow", "half+lengths|mask", next_c=blended)
fault("recurrent gradient reads h from y", "!stacked+lengths|mask", dU=state_from_y)
fault("bias gradient drops the last partial batch tile", "!stacked", db=whole_batch_tiles)
fault("checkpointed chunks start from c0", "!stacked", dzf=stale_checkpoint)
fault("lower layers get no cotangent of c_n", "deep", dc_n=top_layer_only)
fault("empty examples get no state gradient", "lengths|mask", gradients=empty_examples_unwritten)
fault("float32 forget gates saved as bfloat16", "!half", earlier_dc=lambda x, s: np.where(
      s.live_again, s.d_new_c * s.f.astype("bfloat16").astype(F32), x))
# fmt: on
