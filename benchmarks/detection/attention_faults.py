"""Faults of attention, each a change to one or two steps of the flash model."""

import numpy as np

from .attention_model import BLOCK, F32, FLASH, LOWEST, floor_to, four_axes, uniform
from .steps import faults_of, first, rounded, to, zero

FAULTS = {}
LOG2E = 1.4426950408889634
ALL = to(np.True_)


def without(*names):
    """The visible keys, had these restrictions been forgotten."""

    def override(seen, s):
        kept = {"in_rows", "in_keys", "past", "near", "together", "mask"} - set(names)
        return np.logical_and.reduce([np.broadcast_to(getattr(s, n), seen.shape) for n in kept])

    return override


def by_tile(x, s, reduce):
    """For each logit, `reduce` of x over the tile that holds it."""
    x = np.broadcast_to(x, (*np.shape(x)[:-2], s.T, s.S))
    for axis, index in ((-2, np.arange(s.T)), (-1, np.arange(s.S))):
        x = reduce.reduceat(x, index[::BLOCK], axis).take(index // BLOCK, axis)
    return x


def filled(value):
    """Hidden keys get a finite logit. Padded rows are zeroed, as the contract asks."""
    return {
        "logits": lambda x, s: np.where(s.seen, x, F32(value)),
        "out": lambda x, s: x * s.in_rows,
    }


def half_sum(a, b, s, step):
    """a @ b with an accumulator in the input dtype."""
    total = 0
    for i in range(0, b.shape[-2], step):
        total = s.rounded(total + a[..., i : i + step] @ b[..., i : i + step, :])
    return total


def default_scale(x, s):
    return s.H**-0.5


# fmt: off
fault = faults_of(FLASH, "dropped option", FAULTS)
ALONE = "+!mask+!causal+!qlen+!kvlen"
fault("window ignored when alone", "window" + ALONE, "local_window_size is ignored",
      window=to(None))
fault("key lengths ignored without query lengths", "kvlen+!qlen", "value_seq_lengths is ignored",
      in_keys=ALL)
fault("query lengths ignored without key lengths", "qlen+!kvlen", in_rows=ALL,
      named="query_seq_lengths is ignored")
fault("scale ignored", "scale", "scale is ignored", scale=default_scale)
fault("bias ignored", "bias", "bias is ignored", bias=zero, d_bias=zero)
fault("segments ignored when alone", "segments+!window" + ALONE, "segment_ids is ignored",
      together=ALL)
fault("softcap ignored", "softcap", "logit_softcap is ignored", cap=to(None))
fault("offset ignored", "offset", "query_offset is ignored|causal is aligned", offset=to(0))
fault("alignment ignored", "bottom-right", "causal_alignment is ignored", shift=to(0))
fault("sinks ignored", "sinks", "sinks is ignored", sinks=lambda x, s: x - np.inf)

fault = faults_of(FLASH, "misread option", FAULTS)
fault("default scale is 1", "!scale", "not scaled", scale=to(1.0))
fault("default scale is 1 / H", "!scale", "applied twice", scale=lambda x, s: 1 / s.H)
fault("scale multiplies the default", "scale", "multiplies the default",
      scale=lambda x, s: x * s.H**-0.5)
fault("default scale from the padded head dim", "!scale", "scale is about",
      scale=lambda x, s: (2 ** (s.H - 1).bit_length()) ** -0.5)
fault("default scale from the value dim", "value-dim+!scale", "scale is about",
      scale=lambda x, s: s.V**-0.5)
fault("always causal", "!causal", "the call is causal", is_causal=to(True))
fault("causal aligned bottom-right", "causal+!bottom-right", "aligned bottom-right",
      past=lambda x, s: s.col <= s.position + s.S - s.T)
fault("causal hides the diagonal", "causal", "hides the diagonal",
      past=lambda x, s: s.col < s.position)
fault("bias scaled", "bias", "bias is scaled too", bias=lambda x, s: x * s.scale,
      d_bias=lambda x, s: x * s.scale)
fault("bias misses the base-2 factor", "bias", bias=lambda x, s: x / LOG2E)
fault("mask inverted", "mask", "mask is inverted", mask=lambda x, s: ~x)
fault("mask added as 0 or 1", "mask", seen=without("mask"), biased=lambda x, s: x + s.mask)
fault("window excludes its left edge", "window", "one short on (the left|both)",
      left=lambda x, s: x - 1)
fault("window one too long on the right", "window", "too long on the right",
      right=lambda x, s: x + 1)
fault("window has no right edge", "window", "no right edge", right=to(10**6))
fault("window sides swapped", "window", "sides swapped",
      window=lambda x, s: np.broadcast_to(x, 2)[::-1])
fault("int window is one-sided", "window", "int window has no right",
      window=lambda x, s: (x, 0) if isinstance(x, int) else x)
fault("key length is inclusive", "kvlen", "value_seq_lengths is one too long",
      in_keys=lambda x, s: s.col <= s.kv_len)
fault("padded rows not zeroed", "qlen", "query_seq_lengths is ignored", in_rows=ALL)
fault("residual in base 2", "residual", residual=lambda x, s: x * LOG2E)
fault("residual lacks the maximum", "residual", residual=lambda x, s: x - s.largest)
fault("softcap before the scale", "softcap",
      cap=lambda x, s: x * s.scale)
fault("softcap is a clip", "softcap", capped=lambda x, s: s.scores.clip(-s.cap, s.cap))
fault("sinks scaled", "sinks", sinks=lambda x, s: x * s.scale)
fault("segment 0 is padding", "segments", together=lambda x, s: x & (s.kv_ids > 0))
fault("segments see earlier ids", "segments", together=lambda x, s: s.q_ids >= s.kv_ids)

fault = faults_of(FLASH, "displaced option", FAULTS)
fault("mask displaces causal", "mask+causal", "is_causal is ignored", past=ALL)
fault("causal displaces mask", "mask+causal", "mask is ignored", mask=ALL)
fault("mask displaces bias", "mask+bias", "bias is ignored", bias=zero, d_bias=zero)
fault("window displaces causal", "window+causal", "is_causal is ignored", past=ALL)
fault("lengths displace the window", "window+kvlen", "window_size is ignored", near=ALL)
fault("segments displace the mask", "segments+mask", "mask is ignored", mask=ALL)
fault("residual path drops the scale", "residual+scale", "scale is ignored", scale=default_scale)
fault("softcap after the bias", "softcap+bias", "softcap comes after",
      biased=lambda x, s: s.cap * np.tanh((s.scores + s.bias) / s.cap))
fault("softcap after the mask", "softcap",
      logits=lambda x, s: np.where(s.seen | ~s.in_rows, x, -s.cap))
fault("offset misses the window", "offset+window", "window ignores",
      near=lambda x, s: (s.row - s.left <= s.col) & (s.col <= s.row + s.right))
fault("alignment ignores the lengths", "bottom-right+qlen|kvlen", shift=lambda x, s: s.S - s.T)
fault("residual leaves the sinks out", "residual+sinks",
      residual=lambda x, s: x + np.log1p(-np.exp(s.sinks - x)))
fault("decode skips the window", "decode+window", "window_size is ignored|no right edge", near=ALL)
fault("decode skips causal", "decode+causal", "is_causal is ignored|aligned bottom-right", past=ALL)

fault = faults_of(FLASH, "three options", FAULTS)
fault("causal with lengths drops the window", "causal+window+kvlen",
      "window_size is ignored|no left", near=ALL)
fault("bias with mask drops causal", "bias+mask+causal", "is_causal is ignored", past=ALL)
fault("grouped causal drops the scale", "gqa+causal+scale", "scale is ignored", scale=default_scale)
fault("packed decode heads share a bias", "decode+gqa|mqa+bias", "head gets the first one's bias",
      bias=first(1))
fault("packed decode heads count as rows", "decode+gqa|mqa+causal",
      position=lambda x, s: x + (np.arange(s.N) % (s.N // s.K))[:, None, None])
fault("aligned decode skips the window", "decode+bottom-right+window",
      "window_size is ignored|no left edge", near=ALL)
fault("aligned window stays top-left", "bottom-right+window+wide|tall", "window ignores",
      near=lambda x, s: (s.row - s.left <= s.col) & (s.col <= s.row + s.right))
fault("half bias gradient ignores lengths", "half+bias+kvlen",
      d_bias=lambda x, s: x + (~s.in_keys * s.delta).sum(s.shared, keepdims=True))
fault("windowed grouped sinks use the key head", "sinks+gqa+window",
      sinks=lambda x, s: x[:, s.key_head])
fault("tall causal lengths clipped to the keys", "tall+causal+qlen",
      q_len=lambda x, s: np.minimum(x, s.S))

fault = faults_of(FLASH, "axes", FAULTS)
fault("key heads tiled", "gqa", "tiled", key_head=lambda x, s: np.arange(s.N) % s.K)
fault("value heads tiled", "gqa", value_head=lambda x, s: np.arange(s.N) % s.K)
fault("group size taken for the head count", "gqa",
      key_head=lambda x, s: np.arange(s.N) // s.K % s.K)
fault("grouped bias split the wrong way", "gqa+bias",
      bias=lambda x, s: x[:, np.arange(s.N).reshape(-1, s.K).T.ravel() % x.shape[1]])
fault("first example's mask", "mask", "example gets the first one's mask", mask=first(0))
fault("first head's mask", "mask", "head gets the first one's mask", mask=first(1))
fault("first row's mask", "mask", mask=first(2))
fault("first example's bias", "bias", "example gets the first one's bias", bias=first(0))
fault("first example's key length", "kvlen", "example gets the first one's key_value",
      kv_len=first(0))
fault("first example's segments", "segments", q_ids=first(0), kv_ids=first(0))
fault("square bias transposed", "bias+!wide+!tall", bias=lambda x, s: x.mT)
fault("query lengths bound the keys", "qlen+kvlen", "value_seq_lengths is",
      kv_len=lambda x, s: s.q_len)
fault("keys cut at T", "wide", in_keys=lambda x, s: x & (s.col < s.T))
fault("rows past S are zero", "tall", in_rows=lambda x, s: x & (s.row < s.S))
fault("residual left heads-first", "residual",
      residual=lambda x, s: x.reshape(s.B, s.T, s.N, 1).swapaxes(1, 2))
fault("batch of one squeezed", "!unbatched", output=lambda x, s: x[0] if s.B == 1 else x)
fault("head dim cut at 64", scores=lambda x, s: s.scale * (s.q[..., :64] @ s.k[..., :64].mT))
fault("values cut at the key dim", "value-dim", v=lambda x, s: x * (np.arange(s.V) < s.H))

fault = faults_of(FLASH, "block edges", FAULTS)
fault("last partial key block dropped", "blocks", blocks=lambda x, s: x[: max(s.S // BLOCK, 1)])
fault("last partial query block unwritten", "blocks",
      out=lambda x, s: x * (s.row < max(floor_to(s.T), BLOCK)))
fault("tail padding gets logit 0", "blocks", divisor=lambda x, s: x + (-s.S % BLOCK) * np.where(
      s.total > 0, np.exp(-s.largest), 0))
fault("a full last block is masked", blocks=lambda x, s: x if s.S % BLOCK else x[:-1])
fault("a length on a block edge loses its block", "kvlen",
      in_keys=lambda x, s: x & ((s.kv_len % BLOCK > 0) | (s.col < s.kv_len - BLOCK)))
fault("a length just past a block edge loses its key", "kvlen+blocks", "value_seq_lengths is one",
      kv_len=lambda x, s: x - ((x % BLOCK == 1) & (x > 1)))
fault("lengths mask only the last block", "kvlen+blocks", "value_seq_lengths is ignored",
      in_keys=lambda x, s: x | (s.col < floor_to(s.S - 1)))
fault("sum not rescaled between blocks", "blocks", old_sum=lambda x, s: s.sum)
fault("an empty first block gives NaN", "blocks", start=lambda x, s: s.sinks,
      sink_weight=lambda x, s: np.isfinite(s.sinks).astype(F32))
fault("causal uses indices within the block", "causal+blocks",
      past=lambda x, s: x & (s.col % BLOCK <= s.position % BLOCK))
fault("causal skips blocks without the offset", "causal+blocks+offset|bottom-right",
      past=lambda x, s: x & (floor_to(s.col) <= s.row))
fault("window skips blocks by its left side only", "window+blocks",
      near=lambda x, s: x & (floor_to(s.col) <= s.position))
fault("window skips a block that it touches by one key", "window+blocks",
      near=lambda x, s: x & (floor_to(s.col) + BLOCK - 1 > floor_to(s.row) - s.left))
fault("window reaches one block back at most", "window+blocks",
      near=lambda x, s: x & (floor_to(s.col) >= floor_to(s.row) - BLOCK))
fault("a window as long as the keys is dropped", "window", "window_size is ignored|no left edge",
      left=lambda x, s: 10**6 if x >= s.S else x)
fault("a tile that the mask fills skips causal", "mask+causal+blocks",
      seen=lambda x, s: np.where(by_tile(s.mask, s, np.logical_and), without("past")(x, s), x))
fault("keys end at the first empty tile", "mask+blocks",
      mask=lambda x, s: x & np.logical_and.accumulate(by_tile(x, s, np.logical_or), -1))
fault("tiles skipped by the first head's mask", "mask+blocks",
      mask=lambda x, s: x & by_tile(x[:1, :1], s, np.logical_or))
fault("tiles skipped by their first segment ids", "segments+blocks",
      together=lambda x, s: x & x[:, :, floor_to(s.row), floor_to(s.col)])
fault("sink counted in every block", "sinks+blocks", sink_weight=lambda x, s: x * -(-s.S // BLOCK))
fault("bias block index stuck", "bias+blocks", bias=lambda x, s: x[..., np.arange(s.S) % BLOCK])
fault("odd lengths lose a key", in_keys=lambda x, s: x & (s.col < max(s.S // 2 * 2, 1)))

fault = faults_of(FLASH, "extreme values", FAULTS)
fault("no maximum subtracted", start=zero, peak=zero)
fault("running maximum starts at 0", start=lambda x, s: np.maximum(x, 0))
fault("running maximum starts at -1e4", start=lambda x, s: np.maximum(x, -1e4))
fault("maximum taken before masking", "mask|causal|window|kvlen",
      peak=lambda x, s: np.maximum(x, s.biased[..., s.block].max(-1, keepdims=True)))
fault("maximum taken before the bias", "bias",
      peak=lambda x, s: np.maximum(s.largest, s.capped[..., s.block].max(-1, keepdims=True)))
fault("maximum leaves the sinks out", "sinks", start=lambda x, s: np.maximum(
      s.logits.max(-1, keepdims=True), np.where(s.seen.any(-1, keepdims=True), LOWEST, x)))
fault("hidden keys get -100", "mask|causal|window|kvlen", **filled(-100))
fault("hidden keys get -1e4", "mask|causal|window|kvlen", **filled(-1e4))
fault("logits clipped at 50", scores=lambda x, s: x.clip(-50, 50))
# A bias that is all above the clip becomes a constant, which the softmax does ignore.
fault("bias clipped at 100", "bias", "bias is ignored", bias=lambda x, s: x.clip(-100, 100))
fault("-inf in the bias gives NaN", "bias", biased=lambda x, s: x + 0 * s.bias)
fault("tail padding overflows backward", dq=lambda x, s: x + 0 * np.exp(
      -np.where(s.total > 0, s.lse, 0) * (s.S % BLOCK > 0)))
fault("scale 0 means the default", "scale", "scale is ignored", scale=lambda x, s: x or s.H**-0.5)
fault("scale split as two roots", "scale", scale=lambda x, s: float(np.sqrt(x) ** 2))
fault("window 0 means none", "window", "window_size is ignored", window=lambda x, s: x or None)
fault("a left side of 0 means no edge", "window", "no left edge", left=lambda x, s: x or 10**6)
fault("is_causal=False counts as given", named="the call is causal",
      is_causal=lambda x, s: "is_causal" in s.given)
fault("rate 0 means the default", "dropout", rate=lambda x, s: x or 0.1)
fault("softcap's tanh overflows", "softcap", capped=lambda x, s: s.cap * (
      np.expm1(2 * s.scores / s.cap) / (np.exp(2 * s.scores / s.cap) + 1)))

fault = faults_of(FLASH, "empty rows", FAULTS)
fault("an empty row is NaN", divisor=lambda x, s: np.where(s.in_rows, s.total, 1))
fault("an empty row is NaN backward", saved_lse=lambda x, s: np.where(s.total > 0, x, -np.inf))
fault("only rows that the mask empties are guarded", "mask+causal",
      divisor=lambda x, s: np.where(s.mask.any(-1, keepdims=True) & s.in_rows, s.total, 1))
fault("length 0 divides by zero", "kvlen", divisor=lambda x, s: np.where(s.kv_len > 0, x, 0))
fault("query length 0 means all rows", "qlen", q_len=lambda x, s: np.where(x > 0, x, s.T))
fault("rows before the first key are NaN", "bottom-right",
      divisor=lambda x, s: np.where(s.position < 0, 0, x))
fault("rows past the window's reach are NaN", "window+tall",
      divisor=lambda x, s: np.where(s.position - s.left >= s.S, 0, x))
fault("padded rows hold the mean value", "qlen",
      out=lambda x, s: np.where(s.in_rows, x, s.v.mean(2, keepdims=True)))
fault("float16 fill overflows to -inf", "float16+mask",
      divisor=lambda x, s: np.where(s.in_rows, s.total, 1))

fault = faults_of(FLASH, "backward only", FAULTS)
fault("dquery lacks the scale", named="dquery is .* times", dq=lambda x, s: s.d_scores @ s.k)
fault("dkey uses the default scale", "scale", "dkey is .* times",
      dk=lambda x, s: s.H**-0.5 * (s.d_scores.mT @ s.q))
fault("dkey is 1% short", named="dkey is 0.99 times", dk=lambda x, s: 0.99 * x)
fault("delta left out", delta=zero)
fault("cotangent read as contiguous", d_out=first(2))
fault("dbias is zero", "bias", "dbias is zero", d_bias=zero)
fault("dbias scaled", "bias", "dbias is .* times", d_bias=lambda x, s: x * s.scale)
fault("dbias averaged over broadcast axes", "bias", "dbias is .* times",
      d_bias=lambda x, s: s.d_logits.mean(s.shared, keepdims=True))
fault("dbias summed over the batch", "bias", d_bias=lambda x, s: x.sum(0) + 0 * x)
fault("dkey from one head of its group", "gqa|mqa", owner=lambda x, s: x * (x.cumsum(1) == 1))
fault("backward forgets the window", "window", seen_again=without("near"))
fault("backward forgets the key lengths", "kvlen", seen_again=without("in_keys"))
fault("backward forgets the segments", "segments", seen_again=without("together"))
fault("backward forgets the bias", "bias", biased_again=lambda x, s: s.capped)
fault("backward is always causal", "!causal", seen_again=lambda x, s: x & (s.col <= s.row))
fault("padded rows feed dvalue", "qlen",
      factors_again=lambda x, s: np.where(s.in_rows, x, F32(1 / s.S)))
fault("padded keys' gradients unwritten", "kvlen", dk=lambda x, s: np.where(s.in_keys.mT, x, 1e-3))
fault("dquery keeps the last key block", "blocks",
      dq=lambda x, s: s.scale * (s.d_scores[..., s.block] @ s.k[:, :, s.block]))
fault("softcap has no slope", "softcap", slope=to(1))
fault("softcap's slope from the capped logits", "softcap",
      slope=lambda x, s: 1 - np.tanh(s.capped / s.cap) ** 2)
fault("dbias takes the softcap's slope", "softcap+bias",
      d_bias=lambda x, s: s.d_scores.sum(s.shared, keepdims=True))
fault("dsinks has the wrong sign", "sinks", "dsinks is -1 times", d_sinks=lambda x, s: -x)
fault("training forward drops the mask", "training+mask", mask=ALL)
fault("inference forward drops the bias", "!training+bias", "bias is ignored", bias=zero)

fault = faults_of(FLASH, "precision", FAULTS)
fault("float32 bias rounded", "half+bias", "bias is rounded", bias=rounded)
fault("float32 bias rounded beside a mask", "half+bias+mask", "bias is rounded", bias=rounded)
fault("logits rounded", "half", scores=rounded)
fault("saved logsumexp rounded", "half", saved_lse=lambda x, s: np.where(
      s.total > 0, s.rounded(x), x))
fault("sum of weights in half precision", "half+blocks", named="sinks is ignored",  # It has none.
      divisor=lambda x, s: np.maximum(
          half_sum(np.exp(s.logits - s.largest), np.ones((s.S, 1), F32), s, 1), x / 100))
fault("output summed in half precision", "half+blocks", out=lambda x, s: half_sum(
      np.exp(s.logits - s.largest) * s.dropped, s.v, s, 4) / s.divisor)
fault("dvalue summed in half precision", "half+blocks",
      dv=lambda x, s: half_sum(s.factors_again.mT, s.d_out, s, 4))
fault("float32 computed in float16", "float32", q=lambda x, s: x.astype("float16").astype(F32))
fault("float16 computed in bfloat16", "float16", v=lambda x, s: x.astype("bfloat16").astype(F32))
fault("scale rounded to bfloat16", named="scale is about",
      scale=lambda x, s: float(np.array(x).astype("bfloat16")))
fault("epsilon in the divisor", divisor=lambda x, s: x + 1e-4)
fault("small weights flushed", weights=lambda x, s: x * (x > 1e-3))
fault("positions counted in the input dtype", "half+causal+blocks",
      past=lambda x, s: s.rounded(s.col) <= s.rounded(s.position))
fault("result left in float32", "half", output=lambda x, s: x.astype(F32))
fault("result takes the bias's dtype", "half+bias",
      output=lambda x, s: x.astype(s.given["bias"].dtype))

fault = faults_of(FLASH, "transforms", FAULTS)
fault("unbatched input gains a batch axis", "unbatched", output=lambda x, s: x[None])
fault("unbatched bias read as [B,T,S]", "unbatched+bias", "head gets the first one's bias",
      bias=first(1))

fault = faults_of(FLASH, "dropout", FAULTS)
fault("dropout ignored", "dropout", rate=to(0.0))
fault("rate is the share kept", "dropout", rate=lambda x, s: x and 1 - x)
fault("rate a fifth too low", "dropout",
      keep=lambda x, s: uniform(s.seed, s.logits.shape) >= 0.8 * s.rate)
fault("no rescale", "dropout", boost=to(1.0))
fault("another mask backward", "dropout",
      saved_dropped=lambda x, s: (uniform(s.seed + 1, x.shape) >= s.rate) * F32(s.boost))
fault("backward skips dropout on d_probs", "dropout", d_probs=lambda x, s: s.d_out @ s.v.mT)
fault("mask shared over heads", "dropout", keep=lambda x, s: first(1)(four_axes(x), s))
fault("mask shared over examples", "dropout", keep=lambda x, s: first(0)(four_axes(x), s))
fault("mask shared within a head group", "dropout+gqa",
      keep=lambda x, s: x[:, s.key_head] if s.rate else x)
fault("mask repeats in every key block", "dropout+blocks",
      keep=lambda x, s: x[..., np.arange(s.S) % BLOCK] if s.rate else x)
fault("dropout key ignored", "dropout", seed=to(0))
fault("dropout before the softmax", "dropout",
      weights=lambda x, s: x * (s.dropped > 0)[..., s.block])
# fmt: on
