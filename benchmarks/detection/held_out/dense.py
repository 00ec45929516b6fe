"""Model-written faults of dense attention.

In an example, `bias`, `mask` and `sinks` give that array's shape, `logits` is the level of every
scaled logit, and `strides` are in elements. `backward` marks a fault that only gradients show.
"""

import numpy as np

from ..attention_model import F32, FLASH, floor_to, heads_first
from ..steps import faults_of

NAN = F32("nan")
EXP_OVERFLOWS = np.log(np.finfo(F32).max)

FAULTS, EXAMPLES = {}, {}


def with_examples(add, examples):
    def fault(name, when, example, **overrides):
        add(name, when, **overrides)
        examples[name] = example

    return fault


fault = with_examples(faults_of(FLASH, "from reports, third set", FAULTS), EXAMPLES)


def only_if(condition, override):
    return lambda x, s: override(x, s) if condition(s) else x


def rubbish(shape):
    """What memory holds where nothing was written."""
    return np.random.default_rng(0).standard_normal(shape, F32)


def contiguous(shape):
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def head_major(shape):
    """The strides of an array that is contiguous once its heads come before its tokens."""
    *batch, tokens, heads, dim = shape
    *outer, head, token, _ = contiguous((*batch, heads, tokens, dim))
    return (*outer, token, head, 1)


def strides_of(name, given, shape=None):
    return tuple(given.get("strides", {}).get(name) or contiguous(shape or given[name].shape))


def same_layout(shape, left, right):
    return all(n == 1 or a == b for n, a, b in zip(shape, left, right, strict=True))


def misread(array, stored, used):
    """An array that lies in memory by the strides `stored`, as the strides `used` find it."""
    if same_layout(array.shape, stored, used):
        return heads_first(array)
    index = np.indices(array.shape, sparse=True)
    at, read = (sum(i * n for i, n in zip(index, by, strict=True)) for by in (stored, used))
    memory = rubbish(max(at.max(), read.max()) + 1)
    memory[at] = array
    return heads_first(memory[read])


def reading(names, used, condition=lambda given: True):
    """Overrides that read these arguments with the strides `used(shape, true strides)`."""

    def override(name):
        def read(x, s):
            array, stored = s.given[name], strides_of(name, s.given)
            return misread(array, stored, used(array.shape, stored)) if condition(s.given) else x

        return read

    return {name: override(name) for name in names}


# Strides.

# pytorch#187506: the CPU kernel takes the last axis of each input to have a stride of one.
fault(
    "last axis is read as if its stride were one",
    "",
    dict(B=1, T=16, S=16, N=2, K=2, H=8, dtype="float32", strides={"key": (512, 32, 16, 2)}),
    **reading(("query", "key", "value"), lambda shape, stored: (*stored[:-1], 1)),
)


def query_and_key_are_head_major(given):
    shapes = {name: given[name].shape for name in ("query", "key")}
    return all(same_layout(x, strides_of(n, given), head_major(x)) for n, x in shapes.items())


# ROCm/pytorch#3230: wrong output when the query and key are head-major and the value is not.
# Assumed: the value is read as head-major too; either half precision, any sizes.
fault(
    "value is read in the layout of a head-major query and key",
    "half",
    dict(B=1, T=62, S=62, N=16, K=16, H=128, dtype="bfloat16")
    | dict(strides=dict.fromkeys(("query", "key"), (126976, 128, 7936, 1))),
    **reading(("value",), lambda shape, stored: head_major(shape), query_and_key_are_head_major),
)


def grouped_slices_of_one_projection(given):
    (N, H), K = given["query"].shape[-2:], given["key"].shape[-2]
    tokens = {strides_of(name, given)[-3] for name in ("query", "key", "value")}
    return K < N and len(tokens) == 1 and min(tokens) > N * H


# TransformerEngine#1195: with grouped heads, slices of one fused projection give a wrong output.
# Assumed: the kernel is told that each is contiguous; either half precision.
fault(
    "slices of a fused projection with grouped heads are read as contiguous",
    "half",
    dict(B=1, T=64, S=64, N=16, K=1, H=64, dtype="float16", is_causal=True)
    | dict(strides=dict.fromkeys(("query", "key", "value"), (73728, 1152, 64, 1))),
    **reading(
        ("query", "key", "value"),
        lambda shape, stored: contiguous(shape),
        grouped_slices_of_one_projection,
    ),
)


def cotangent_by_output_strides(s):
    array = s.cotangents["output"]
    return misread(array, strides_of("cotangent", s.given, array.shape), contiguous(array.shape))


def dk_by_output_strides(x, s):
    d_out = cotangent_by_output_strides(s)
    delta = (d_out * s.saved_out).sum(-1, keepdims=True)
    d_scores = s.probs * (s.saved_dropped * (d_out @ s.v.mT) - delta) * s.slope
    return s.scale * (d_scores.mT @ s.q)


# aotriton#236: the phase for dK and dV walks the cotangent with the output's strides.
# Assumed: the output is contiguous, and the fused kernel serves every size.
fault(
    "key and value gradients read the cotangent with the output's strides",
    "",
    dict(B=2, T=32, S=32, N=4, K=4, H=64, dtype="bfloat16", backward=True)
    | dict(strides={"cotangent": (8192, 64, 2048, 1)}),
    dk=dk_by_output_strides,
    dv=lambda x, s: s.factors_again.mT @ cotangent_by_output_strides(s),
)

# Options.

# modular#6591: a row's sink is chosen by its flat index modulo the heads, which suits one query.
fault(
    "sink is chosen by the flat row index",
    "sinks",
    dict(B=1, T=8, S=8, N=2, K=2, H=128, dtype="bfloat16", sinks=(2,)),
    sinks=lambda x, s: x.ravel()[np.arange(s.B * s.N * s.T).reshape(s.B, s.N, s.T, 1) % s.N],
)

# segment-anything-fast#71: the exponentials are in base two, and the bias is not converted.
# Assumed: half precision and self-attention without a causal mask, as in its image encoder.
fault(
    "bias is not converted to base two",
    "half+bias+!causal",
    dict(B=1, T=64, S=64, N=2, K=2, H=64, dtype="float16", bias=(1, 2, 64, 64)),
    bias=only_if(lambda s: s.T == s.S, lambda x, s: x * F32(np.log(2))),
)

# executorch#22426: the backend anchors a causal mask at the last key, and its caller at the first.
fault(
    "top-left causal mask is anchored bottom-right",
    "causal+!bottom-right",
    dict(B=1, T=1, S=16, N=4, K=4, H=64, dtype="float32", is_causal=True),
    past=lambda x, s: s.col <= s.position + s.S - s.T,
)

# jax#30593: through cuDNN, a bias gets a gradient only when its batch size is one.
# Assumed: it is zero otherwise; half precision, as that path has no other.
fault(
    "bias with a batch axis gets no gradient",
    "half+bias",
    dict(B=2, T=64, S=64, N=2, K=2, H=64, dtype="bfloat16", bias=(2, 2, 64, 64), backward=True),
    d_bias=lambda x, s: x if len(x) == 1 else np.zeros_like(x),
)

# Very negative logits.


def overflowing_rows(s):
    """Where an unmasked logit of zero has an infinite weight."""
    return s.seen.any(-1, keepdims=True) & (s.saved_lse < -EXP_OVERFLOWS)


def nan_in_overflowing_heads(x, s):
    return np.where(overflowing_rows(s).any(-2, keepdims=True), NAN, x)


# cudnn-frontend#1072: one query with a very negative logsumexp makes all of dK and dV NaN,
# in a call that is not causal and has no lengths.
# Assumed: below -88.7, where exp(-lse) overflows; either half precision, any keys and head dim.
fault(
    "single query with a very negative logsumexp gives NaN key and value gradients",
    "half+decode+!causal+!qlen+!kvlen",
    dict(B=1, T=1, S=128, N=2, K=2, H=64, dtype="bfloat16", logits=-100, backward=True),
    dk=nan_in_overflowing_heads,
    dv=nan_in_overflowing_heads,
)

# pytorch#196678: with a mask or bias and 64 keys left over from tiles of 128, the tile's empty
# half scores zero, so a row whose logsumexp is below -88.7 gets a NaN query gradient.
fault(
    "half-empty key tile overflows in the query gradient",
    "half",
    dict(B=1, T=192, S=192, N=1, K=1, H=64, dtype="bfloat16", mask=(192, 192))
    | dict(logits=-100, backward=True),
    dq=only_if(
        lambda s: s.S % 128 == 64 and ("mask" in s.given or "bias" in s.given),
        lambda x, s: np.where(overflowing_rows(s), NAN, x),
    ),
)


def zero_after_a_hidden_first_tile(x, s):
    reach = np.where(s.in_rows & s.in_keys & s.past & s.near, s.col, 0).max(-1, keepdims=True)
    last = np.maximum.reduceat(reach, np.arange(0, s.T, 128), axis=2)[:, :, np.arange(s.T) // 128]
    sees = (s.seen & (s.col >= floor_to(last, 128))).any(-1, keepdims=True)
    return np.where(sees, x, np.maximum(x, 0))


# flash-attention#2082: tiles of 128 by 128 are visited from the right. A row that sees nothing in
# the first keeps a maximum of zero, and its weights underflow if its logits are far below that.
# Assumed: either half precision, which the weights are rounded to; a tile holds one head.
fault(
    "running maximum stays at zero after a hidden first tile",
    "half",
    dict(B=1, T=88, S=448, N=14, K=2, H=64, dtype="bfloat16", logits=-120)
    | dict(is_causal=True, causal_alignment="bottom-right"),
    start=zero_after_a_hidden_first_tile,
    factors=lambda x, s: np.where(s.peak == 0, s.rounded(x), x),
)

# Sizes.

# flash-attention#2896: the kernel pads the head dim to 16 and its dQ buffer to 32, so stale data
# reaches four entries of each column when the two differ. Dims from 129 to 192 pad otherwise.
# Assumed: those entries are the last four queries; either half precision.
fault(
    "query gradient holds stale rows when the head dim pads to an odd multiple of 16",
    "half",
    dict(B=1, T=128, S=128, N=8, K=8, H=72, dtype="bfloat16", backward=True),
    dq=only_if(
        lambda s: -(-s.H // 16) % 2 and not 128 < s.H <= 192,
        lambda x, s: np.where(s.row >= s.T - 4, rubbish(x.shape), x),
    ),
)


def spill_into_next_head(x, s):
    later_head = np.arange(s.B * s.N).reshape(s.B, s.N, 1, 1) > 0
    return np.where(later_head & (s.col.T < -s.S % 64), F32(0), x)


# FlagGems#898: in every head but the first, dV is wrong for as many leading keys as the length
# lacks of a multiple of 64.
# Assumed: the head before spills zeros from its last tile; half precision and T = S.
fault(
    "last tile of the value gradient spills into the next head",
    "half",
    dict(B=1, T=100, S=100, N=4, K=4, H=64, dtype="float16", backward=True),
    dv=only_if(lambda s: s.T == s.S, spill_into_next_head),
)

# tt-metal#56171: one query on a cache whose size is an odd multiple of 32 gets chunks of 32,
# and garbage as soon as it sees a key past the first chunk.
# Assumed: only in bfloat16, the device's usual dtype.
fault(
    "decode over several chunks of 32 keys gives garbage",
    "bfloat16+decode",
    dict(B=1, T=1, S=96, N=8, K=2, H=128, dtype="bfloat16"),
    out=only_if(
        lambda s: s.S % 64 == 32,
        lambda x, s: np.where(s.seen[..., 32:].any(-1, keepdims=True), rubbish(x.shape), x),
    ),
)


def zero_past_int16(x, s):
    if s.T <= 8 or s.H not in (64, 128) or x.shape[-1] <= 2**15:
        return x
    return np.where(np.arange(s.S) < 2**15, x, x.dtype.type(0))


# mlx#3360: the column at which a bias or mask is loaded is an int16, and wraps from key 32768.
# Assumed: the stray loads give zero; the tiled kernel needs half precision, more than 8 queries
# and a head dim of 64 or 128.
fault(
    "bias and mask columns wrap at 32768",
    "half",
    dict(B=1, T=16, S=66048, N=2, K=1, H=64, dtype="bfloat16", bias=(1, 1, 1, 66048)),
    bias=zero_past_int16,
    mask=zero_past_int16,
)


def statistics_of_the_last_step(x, s):
    group = s.N // s.K
    step = 8 if group >= 8 else 1
    if s.B > 1 or group == step or s.K * s.S < 256:
        return x
    head = np.arange(s.N)
    last_writer = head + floor_to(group - 1 - head % group, step)
    return np.where((head % group < step)[:, None, None], s.sum / s.divisor[:, last_writer], 0)


# ik_llama.cpp#1521: a bfloat16 decode of one example splits the keys over threads, and takes a
# group's heads in steps of 8, or of 1 below that. Each step stores its statistics over the first's.
# Assumed: 8 threads, so the split needs 256 keys over all key heads; heads with none give zero.
fault(
    "steps through a head group share one slot for their statistics",
    "bfloat16+decode",
    dict(B=1, T=1, S=256, N=24, K=4, H=256, dtype="bfloat16"),
    out=statistics_of_the_last_step,
)
