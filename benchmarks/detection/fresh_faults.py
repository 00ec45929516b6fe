"""Faults that a model wrote from public bug reports, without sight of the plan or the other faults.

Each comment names its report. "Assumed" marks a detail that the report left open.
"""

import numpy as np

from .attention_model import BLOCK, F32, FLASH, LOWEST, floor_to, four_axes, tile_position
from .lstm_model import LOOP
from .steps import faults_of, to, zero

LOG2_E = F32(np.log2(np.e))
FLOAT16_MAX = 65504

ATTENTION, LSTM = {}, {}
fault = faults_of(FLASH, "from reports, second set", ATTENTION)


def only_if(condition, override):
    """The override where `condition(s)` holds, and the correct step elsewhere."""
    return lambda x, s: override(x, s) if condition(s) else x


def sees_a_key(s):
    return s.seen.any(-1, keepdims=True)


# tt-metal#33304: every scale gives the same output.
# Assumed: only in bfloat16, the dtype of the example.
fault(
    "default scale replaces the given one",
    "bfloat16+scale",
    named="scale is ignored",
    scale=lambda x, s: s.H**-0.5,
)

# flash-attention#2424: the mask function is not handed to the backward kernel.
# Assumed: a boolean mask stands for the function; half precision, as the kernel has no other.
fault(
    "backward pass runs without the mask",
    "half+mask",
    seen_again=lambda x, s: s.in_keys & s.past & s.near & s.together & sees_a_key(s),
)

# triton#4174: the tutorial's gradients are wrong when the call is not causal.
# Assumed: its backward pass is always causal; float16 and T = S, as in the tutorial's test.
fault(
    "backward pass is causal when the call is not",
    "float16",
    seen_again=only_if(lambda s: not s.is_causal and s.T == s.S, lambda x, s: x & (s.col <= s.row)),
)

# mlx#2068: one query with a float mask reaches a kernel that has no float masks.
# Assumed: that kernel adds nothing, and serves only a single query.
fault("bias is lost for a single query", "decode+bias", named="bias is ignored", bias=zero)

# llama.cpp#12776: a running maximum that starts at -inf gives NaN.
# Assumed: float16, in a row whose first 64 keys are all hidden.
fault(
    "running maximum starts at minus infinity",
    "float16",
    weights=lambda x, s: np.where((s.peak == LOWEST) & s.in_rows, F32("nan"), x),
)


def takes_two_passes(s):
    return s.T <= 8 and s.S >= 1024 and s.K < s.N and s.H == s.V and s.H in (64, 96, 128)


def divisors_of_earlier_heads(x, s):
    heads = x.reshape(s.B * s.N, s.T, 1)
    return heads[np.arange(len(heads)) % (len(heads) // 2)].reshape(x.shape)


# pytorch#174861: half precision, grouped heads and 1024 keys or more overrun the softmax buffers.
# Assumed: later heads get earlier heads' sums; short-query sizes only; no causality or bias.
fault(
    "two-pass decoding mixes up the heads' sums",
    "half",
    divisor=only_if(
        lambda s: takes_two_passes(s) and not s.is_causal and "bias" not in s.given,
        divisors_of_earlier_heads,
    ),
)

# sglang#39300: a call that is not causal falls back to global attention.
fault(
    "window applies only to causal calls",
    "window",
    named="local_window_size is ignored",
    window=only_if(lambda s: not s.is_causal, to(None)),
)

# jax#39576: for a window (L, 0) without causality, cuDNN is told only the left bound.
# Assumed: half precision, as that backend has no other.
fault(
    "right window of zero is unbounded",
    "half+window",
    named="no right edge",
    right=lambda x, s: 10**6 if x == 0 and not s.is_causal else x,
)


def nan_without_a_key_in_the_first_tile(x, s):
    first_key = s.seen.any(2, keepdims=True).argmax(-1, keepdims=True)
    in_tile = floor_to(s.col) == floor_to(first_key)
    empty = ~(s.seen & in_tile).any(-1, keepdims=True)
    return np.where(empty & sees_a_key(s), F32("nan"), x)


# TensorRT-LLM#19220: the sink overflows in a row whose window has left the first shared tile.
# Assumed: half precision, 2 to 8 queries, tiles of 64 keys, and the first tile adds the sink.
fault(
    "sink overflows in a tile that the window has left",
    "half+sinks+window+wide",
    out=only_if(lambda s: 1 < s.T <= 8, nan_without_a_key_in_the_first_tile),
)


def cap_from_exponentials(x, s):
    up, down = np.exp(s.scores / s.cap), np.exp(-s.scores / s.cap)
    naive = s.cap * (up - down) / (up + down)
    return np.where(np.isfinite(naive), x, naive)


# vllm#56578: tanh as a ratio of exponentials is NaN once a logit passes about 88 times the cap.
fault("softcap overflows far past the cap", "softcap", capped=cap_from_exponentials)

# mistral.rs#2076: a float16 score past 65504 turns infinite, and capping it gives NaN.
# Assumed: the limit applies to the scaled score.
fault(
    "score overflows float16 before the softcap",
    "float16+softcap",
    capped=lambda x, s: np.where(abs(s.scores) > FLOAT16_MAX, F32("nan"), x),
)

# sgl-kernel-xpu#491: the cap is accepted and never reaches the softmax.
# Assumed: half precision, as the kernel has no other.
fault(
    "softcap is accepted but not applied",
    "half+softcap",
    named="logit_softcap is ignored",
    cap=to(None),
)


def dropout_with_causal_stride(x, s):
    stride = np.clip(tile_position(s) + BLOCK, 1, s.S)
    index = np.broadcast_to(s.row * stride + s.col, x.shape).reshape(s.B, s.N, -1)
    return np.take_along_axis(x.reshape(index.shape), index, -1).reshape(x.shape)


# xformers#755: with causality, dropout and over 64 keys, the passes index the random bits apart.
# Assumed: the backward pass is the one whose row stride is the key count of its 64-row tile.
fault(
    "causal tiles shift the dropout mask between the passes",
    "causal+dropout",
    saved_dropped=only_if(lambda s: s.S > BLOCK, dropout_with_causal_stride),
)

# burn#4484: a causal call returns zeros after the first head of the first example.
fault(
    "causal call writes only its first head",
    "causal",
    out=lambda x, s: np.where(np.arange(s.B * s.N).reshape(s.B, s.N, 1, 1) == 0, x, 0),
)


def rows_past_the_remainder(s):
    remainder = s.kv_len % BLOCK
    return (remainder > 0) & (s.row % BLOCK >= remainder)


def with_padding_keys(x, s):
    leaks = sees_a_key(s) & ~rows_past_the_remainder(s) & (not s.is_causal and s.window is None)
    count = -s.kv_len % BLOCK
    return x + np.where(leaks & (count > 0), count * np.exp(-s.largest), 0).astype(F32)


# sycl-tla#813: the mask of a partial last key tile is laid along the rows.
# Assumed: half precision, tiles of 64 by 64, and padding keys of zero.
fault(
    "remainder mask hides rows instead of keys",
    "half",
    seen=lambda x, s: x & ~(rows_past_the_remainder(s) & (s.col >= floor_to(s.kv_len))),
    divisor=with_padding_keys,
)

# pytorch#191612: the bytes of a float32 bias are read as the half-precision type of the query.
fault(
    "float32 bias is reinterpreted as half",
    "half+bias",
    bias=only_if(
        lambda s: s.given["bias"].dtype == F32,
        lambda x, s: x.ravel().view(s.dtype)[: x.size].reshape(x.shape).astype(F32),
    ),
)

# TransformerEngine#2537: a bias vector over the keys is described to cuDNN as a whole matrix.
# Assumed: half precision, and zeros past the end of the vector.
fault(
    "bias vector reaches only the first query",
    "half+bias",
    bias=lambda x, s: (
        np.where(np.arange(s.T)[:, None] == 0, x, 0) if x.shape == (1, 1, 1, s.S) else x
    ),
)


def sink_gradient_from_misread_rows(x, s):
    valid = np.broadcast_to(s.in_rows, (s.B, 1, s.T, 1)).reshape(s.B, s.T)
    packed = s.saved_lse.swapaxes(1, 2)[valid]
    dense = np.zeros((s.B * s.T, s.N, 1), F32)
    dense[: len(packed)] = packed
    lse = dense.reshape(s.B, s.T, s.N, 1).swapaxes(1, 2)
    return np.where(sees_a_key(s), -np.exp(s.sinks - lse) * s.delta, 0)


# TransformerEngine#3249: unless V is 64, 128 or 256, the sink gradient reads packed rows as dense.
# Assumed: query lengths stand for the packed batch, and zeros lie past its end.
fault(
    "sink gradient reads the residual of other rows",
    "half+sinks+qlen",
    d_sinks=only_if(lambda s: s.V not in (64, 128, 256), sink_gradient_from_misread_rows),
)

# ffpa-attn#300: with fewer queries than keys, only the forward pass aligns to the bottom right.
fault(
    "backward pass aligns causality to the top left",
    "half+causal+bottom-right+wide",
    seen_again=lambda x, s: x & (s.col <= s.row),
)


def nan_if_the_bias_overflows_throughout(x, s):
    survives = s.seen & np.isfinite(s.bias * LOG2_E)
    return np.where(sees_a_key(s) & ~survives.any(-1, keepdims=True), F32("nan"), x)


# pytorch#109517: a row whose bias is the lowest finite float32 throughout gives NaN.
# Assumed: the cause is a change to base 2, which takes such a bias to -inf.
fault("row of lowest finite bias gives NaN", "bias", out=nan_if_the_bias_overflows_throughout)


def only_heads_that_a_block_reaches(x, s):
    head, group = np.arange(s.N), s.N // s.K
    reached = np.isin(head, head % group * group + head // group)
    return np.where(reached[:, None, None], x, 0)


# HipKittens#22: the map from blocks to heads takes the group size for the number of key heads.
# Assumed: bfloat16, as the kernel has no other; a head that no block reaches stays zero.
fault("head interleaving needs square groups", "bfloat16", out=only_heads_that_a_block_reaches)

# llama.cpp#17746: the float16 sum of weighted values overflows before it is divided.
# Assumed: only the range of float16 is modelled, not its rounding.
fault(
    "unnormalised output overflows float16",
    "float16",
    sum=lambda x, s: np.where(abs(x) > FLOAT16_MAX, x * F32("inf"), x),
)


def rows_of_64(x):
    """64 numbers from the start of each row, which run on into the next rows if need be."""
    length, width = x.shape[2:]
    flat = np.pad(x.reshape(*x.shape[:2], -1), ((0, 0), (0, 0), (0, 64)))
    return flat[..., np.arange(length)[:, None] * width + np.arange(64)]


# triton#621: the tutorial's kernel takes the head dim to be 64.
# Assumed: float16; a shorter row runs into the next, and output columns past 64 stay zero.
fault(
    "head dim is fixed at 64",
    "float16",
    scores=only_if(
        lambda s: s.H != 64, lambda x, s: s.scale * (rows_of_64(s.q) @ rows_of_64(s.k).mT)
    ),
    out=only_if(lambda s: s.H != 64, lambda x, s: np.where(np.arange(s.V) < 64, x, 0)),
)

# flash-attention#895: a right window cut down to S is too short when there are more queries.
# Assumed: half precision; a left window of S or more as well turns the window off, harmlessly.
fault(
    "right window is cut to the number of keys",
    "half+window+bottom-right+tall",
    right=lambda x, s: min(x, s.S) if s.left < s.S else x,
)

# vllm#43919: one decoding kernel for latent attention returns its logsumexp in base 2.
# Assumed: latent attention means half precision, one key head and values narrower than keys.
fault(
    "latent decoding returns a base-2 residual",
    "half+residual+decode+mqa",
    residual=only_if(lambda s: s.V < s.H, lambda x, s: np.where(x > LOWEST, x * LOG2_E, x)),
)

# candle#3632: the prefill kernel turns causality off whenever it has an additive mask.
# Assumed: that kernel serves calls with more than 8 queries.
fault(
    "bias turns causality off in prefill",
    "causal+bias",
    named="is_causal is ignored",
    is_causal=only_if(lambda s: s.T > 8, to(False)),
)


def first_row_of_each_chunk(x, s):
    return x[:, :, floor_to(np.arange(x.shape[2]), 128)]


# tabfm#40: every query in a chunk gets the mask and the bias of the chunk's first row.
# Assumed: chunks of 128 queries, as in the example.
fault(
    "chunk of queries shares its first row of mask and bias",
    bias=first_row_of_each_chunk,
    mask=first_row_of_each_chunk,
)


def sum_after_dropout(x, s):
    kept = (np.exp(s.logits - s.largest) * s.dropped).sum(-1, keepdims=True)
    return np.where(sees_a_key(s), kept + np.exp(s.sinks - s.largest), x)


# nki-samples#80: the softmax sums its weights after dropout, so a row that keeps none is NaN.
fault("softmax normalises after dropout", "dropout", divisor=sum_after_dropout)

# tt-metal#55333: prefill for latent attention multiplies a finite additive mask by the scale.
# Assumed: that means bfloat16, several queries and values narrower than keys.
fault(
    "latent prefill scales the bias",
    "bfloat16+bias",
    named="bias is scaled",
    bias=only_if(
        lambda s: s.T > 1 and s.V < s.H, lambda x, s: np.where(np.isfinite(x), x * s.scale, x)
    ),
)

# onnxruntime#29020: with no past, a single causal query on the CPU sees every key.
fault(
    "single causal query sees every key",
    "causal+decode",
    named="is_causal is ignored",
    is_causal=lambda x, s: "query_offset" in s.given or "causal_alignment" in s.given,
)


def cap_after_bias_and_mask(x, s):
    logits = np.where(four_axes(s.given.get("mask", True)), s.scores + s.bias, -np.inf)
    return s.cap * np.tanh(logits / s.cap)


# onnxruntime#28379: the CPU kernel caps after it adds the mask, so hidden keys keep some weight.
# Assumed: this holds for a bias and a boolean mask, but not for causality or lengths.
fault(
    "softcap comes after bias and mask",
    "softcap",
    named="softcap comes after",
    mask=to(True),
    biased=cap_after_bias_and_mask,
)

# onnxruntime#28904: with key lengths and several queries, the diagonal stays at the top left.
fault(
    "key lengths do not move the causal diagonal",
    "causal+bottom-right+kvlen",
    named="causal ignores the queries",
    past=only_if(lambda s: s.T > 1, lambda x, s: s.col <= s.row + s.offset),
)

fault = faults_of(LOOP, "from reports, second set", LSTM)

# TIM-VX#401: the backward direction's outputs are merged in the order of their computation.
fault(
    "backward outputs stay in reversed order",
    "bidirectional",
    sequence=only_if(lambda s: s.reverse, lambda x, s: x[:, ::-1]),
)

# pytorch#94754: a bidirectional layer on MPS disagrees with the CPU.
# Assumed: the second direction runs forward too; the report gives no cause.
fault("both directions run forward", "bidirectional", reverse=to(False))

steps_of_the_unreversed_input = only_if(lambda s: s.reverse, lambda x, s: x[:, ::-1])

# ngraph#3176: a reversed run flips the whole padded input, not each sequence within its length.
# Assumed: the lengths then count from the start of the flipped input.
fault("reversal puts the padding first", "lengths", steps=steps_of_the_unreversed_input)

# keras#1934: going backwards reverses the input but not the mask.
fault(
    "mask is not reversed with the input",
    "mask",
    named="right padding",
    steps=steps_of_the_unreversed_input,
)

# onnx-tensorflow#409: a bidirectional layer with initial states gives wrong results.
# Assumed: the hidden and cell states change places; the report gives no cause.
fault(
    "bidirectional layer swaps its initial states",
    "bidirectional",
    named="h0 and c0 are swapped",
    h0=lambda x, s: s.given["c0"].astype(F32),
    c0=lambda x, s: s.given["h0"].astype(F32),
)

# pytorch#11368: the exported output has the direction, not the hidden unit, as its fastest axis.
# Assumed: this happens after every layer.
fault(
    "directions are interleaved in the output",
    "bidirectional",
    x=only_if(
        lambda s: hasattr(s, "outputs"), lambda x, s: np.stack(s.outputs, -1).reshape(x.shape)
    ),
)


def in_float16(s):
    return s.dtype == np.float16


# pytorch#4611: the fused cell's float16 backward pass has formulas of its own, which are wrong.
# Assumed: the input and forget gates take each other's factor; the report does not say which.
fault(
    "float16 backward pass crosses two gates",
    "half",
    dzi=only_if(in_float16, lambda x, s: s.d_new_c * s.c * s.i * (1 - s.i)),
    dzf=only_if(in_float16, lambda x, s: s.d_new_c * s.g * s.f * (1 - s.f)),
)

# Paddle#6970: the backward pass takes the gradient of the returned cell state to be zero.
fault("returned cell state passes no gradient", dc_n=zero)
