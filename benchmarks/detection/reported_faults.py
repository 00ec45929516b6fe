"""Faults modelled on public bug reports, by a model that saw neither the plan nor other faults.

Each comment cites a report. "Assumed" marks what the excerpt that was read leaves open.
"""

import numpy as np

from .attention_model import BLOCK, F32, FLASH, tile_position
from .lstm_model import LOOP, direction_backward
from .steps import faults_of, to, zero

ATTENTION, LSTM = {}, {}
TILE = 128


def round_up(n, multiple):
    return -(-n // multiple) * multiple


def nan_where(condition, x):
    return np.where(condition, F32(np.nan), x)


def mask_and_bias(override):
    return {"mask": override, "bias": override}


def per_example_only(x, s):
    return x.shape[0] > 1 and x.shape[1] == 1 and s.N > 1


fault = faults_of(FLASH, "from reports, blind", ATTENTION)

# gittensor-ai-lab/sparkinfer#4
fault(
    "causal bound leaves out the cached keys",
    "causal+bottom-right",
    past=lambda x, s: s.col <= s.position - s.shift,
)


# Dao-AILab/flash-attention#334. Assumed: the cause is the zero keys that fill the last tile.
def filler_overflows(dq, s):
    d_filler = s.rounded(np.exp(-s.saved_lse) * s.delta)
    ragged = (s.kv_len % TILE > 0) & s.seen.any(-1, keepdims=True)
    return nan_where(ragged & np.isinf(d_filler), dq)


fault("dq is NaN under a very negative logsumexp", "float16", dq=filler_overflows)

# Dao-AILab/flash-attention#2402
fault(
    "softcap multiplies tanh by its argument",
    "softcap",
    capped=lambda x, s: x * s.scores / s.cap**2 if s.cap else x,
)

# Dao-AILab/flash-attention#2544
fault(
    "backward pass with lengths has no softcap",
    "softcap+qlen|kvlen",
    biased_again=lambda x, s: s.scores + s.bias,
    slope=to(1),
)


# pytorch/pytorch#184180, with the kernel's shapes from #169222. Assumed: example 0 is read.
def first_example_in_vector_kernel(x, s):
    vector = min(8, s.S) >= s.T and s.H in (64, 96, 128)
    return x[:1] if vector and per_example_only(x, s) else x


fault(
    "short queries share the first example's mask",
    "mask|bias+!causal",
    "the first one's (mask|bias)",
    **mask_and_bias(first_example_in_vector_kernel),
)

# tenstorrent/tt-metal#42891
fault("scale folded over the bias", "bias", "bias is scaled", bias=lambda x, s: x * F32(s.scale))

# pytorch/pytorch#195910
fault(
    "causal mask per four queries",
    "half+causal",
    past=lambda x, s: s.col <= s.position + 3 - s.row % 4,
)


# ml-explore/mlx#1574. Only B = K broadcasts silently against the grouped logits.
def examples_as_key_heads(x, s):
    return x[s.key_head].swapaxes(0, 1) if s.B == s.K and per_example_only(x, s) else x


fault("per-example mask indexed by key head", "gqa", **mask_and_bias(examples_as_key_heads))

# flagos-ai/FlagAttention#25
fault(
    "NaN when the window misses the first block",
    "window+!sinks",
    start=lambda x, s: s.sinks,
    sink_weight=zero,
)


# ggml-org/llama.cpp#17558
def half_products(x, s):
    return s.rounded(s.rounded(s.scale * s.q) * s.k).sum(-1)[:, :, None]


fault("decode multiplies q and k in float16", "float16+decode", scores=half_products)


# microsoft/onnxruntime#24017. Assumed: the stride is N too long, and zeros lie past the end.
def stride_of_all_heads(x, s):
    if not per_example_only(x, s):
        return x
    read = x[:: s.N]
    return np.concatenate([read, np.zeros_like(x[len(read) :])])


fault("wrong offset into a bias shared by heads", "bias", bias=stride_of_all_heads)

# NVIDIA/apex#816
fault(
    "backward dropout scales by the rate",
    "dropout",
    d_probs=lambda x, s: x * F32(s.rate / s.boost) if s.rate else x,
)

# Dao-AILab/flash-attention#2088
fault("dropout seed is a constant", "dropout", seed=to(1))


# ROCm/rocm-libraries#12227. Assumed: splits of 128 keys, and tiles of 64 queries.
def sink_in_two_splits(x, s):
    return np.where(tile_position(s, BLOCK) - s.left >= TILE, 2 * x, x)


fault("sink counted twice after an empty split", "sinks+window", sink_weight=sink_in_two_splits)

# pytorch/pytorch#181645
fault("residual converted from base 2 twice", "residual", residual=lambda x, s: x * np.log(F32(2)))


# Tencent/hpc-ops#6. Assumed: splits of 128 keys, and key head 0 writes last.
def merge_with_first_key_head(out, s):
    if s.S <= TILE:
        return out
    probs, merged = np.exp(s.logits - s.lse), np.zeros_like(out)
    for start in range(0, s.S, TILE):
        split = slice(start, start + TILE)
        share = probs[..., split].sum(-1, keepdims=True)
        part = (probs * s.dropped)[..., split] @ s.v[:, :, split] / np.where(share > 0, share, 1)
        merged += part * share[:, np.arange(s.N) % (s.N // s.K)]
    return merged


fault(
    "split logsumexp has no key head stride",
    "bfloat16+decode+!mqa",
    output=lambda x, s: (
        merge_with_first_key_head(s.out, s).swapaxes(1, 2).reshape(x.shape).astype(x.dtype)
    ),
)


# flashinfer-ai/flashinfer#4992. Assumed: chunks of 128 keys, and any right bound.
def causal_span(x, s):
    start = np.maximum(tile_position(s, TILE) - s.left, 0)
    return x & (s.col < start + round_up(s.left + TILE, TILE))


fault("split window spans only its causal part", "window+!causal", near=causal_span)

# sgl-project/sglang#31501
fault(
    "left window applied per query tile",
    "window+causal+!decode",
    "no left edge",
    near=lambda x, s: x | ((tile_position(s, TILE) - s.left <= s.col) & (s.col <= s.position)),
)

# zml/zml#763
fault("left window one key too wide", "window", "one too long on the left", left=lambda x, s: x + 1)


# nntrainer/nntrainer#3989. Assumed: rows that are never computed hold zeros.
def one_window_of_rows(x, s):
    done = s.row <= s.left if s.dtype == F32 else s.row >= s.T - s.left - 1
    return np.where(done, x, 0)


fault("prefill computes one window of rows", "window+causal", out=one_window_of_rows)

# pytorch/pytorch#41508
fault(
    "NaN from a fully masked row",
    "mask",
    out=lambda x, s: nan_where(s.in_rows & (s.total == 0), x),
)

# pytorch/pytorch#153799, by its stated trigger. Assumed: over one tile, and dk holds the NaN.
fault(
    "NaN gradient with bias, mask and a ragged tile",
    "bias+causal|mask|window",
    dk=lambda x, s: nan_where(s.T > TILE and s.T % TILE > 0, x),
)


# XunhaoLai/native-sparse-attention-triton#27, its second defect
def dq_from_key_channels(x, s):
    d_probs = s.saved_dropped * (s.d_out[..., : s.H] @ s.v[..., : s.H].mT)
    return s.scale * ((s.probs * (d_probs - s.delta) * s.slope) @ s.k)


fault("dq reads only H value channels", "value-dim", dq=dq_from_key_channels)

# ekzhang/jax-js#180
fault(
    "key heads tiled, not repeated",
    "gqa",
    "heads are tiled",
    key_head=lambda x, s: np.arange(s.N) % s.K,
)


# pytorch/pytorch#192138, its second defect. Assumed: the path needs one key head and no logsumexp.
def lone_row_unmasked(x, s):
    lone = (s.row == s.T - 1) & (s.T % BLOCK == 1)
    return x | (lone & (s.col < s.position + BLOCK))


fault(
    "lone tail row sees past the diagonal",
    "causal+mqa+wide+!bottom-right+!residual+!training",
    past=lone_row_unmasked,
)


# huggingface/diffusers#14341. The shapes hide it only when there are as many keys as heads.
def with_swapped_axes(work):
    return lambda x, s: work(s, s.k.swapaxes(1, 2), s.v.swapaxes(1, 2)) if s.S == s.N else x


fault(
    "backward pass transposes k and v again",
    "!gqa+!mqa",
    biased_again=with_swapped_axes(lambda s, k, v: s.scale * (s.q @ k.mT) + s.bias),
    d_probs=with_swapped_axes(lambda s, k, v: s.saved_dropped * (s.d_out @ v.mT)),
    dq=with_swapped_axes(lambda s, k, v: s.scale * (s.d_scores @ k)),
)

# jax-ml/jax#24491. Assumed: the key loop ends at the query length.
fault(
    "key loop bounded by the query length",
    "wide",
    in_keys=lambda x, s: x & (s.col < round_up(s.T, min(s.T, TILE))),
)

# jax-ml/jax#23819. Assumed: zeros lie past the end.
fault(
    "ragged last key tile is not masked",
    "!causal+!window+!kvlen+!mask+!segments",
    divisor=lambda x, s: x + -s.S % TILE * np.exp(-s.largest) if s.S > TILE and s.S % TILE else x,
)

# google/torchax#39
fault(
    "dispatch is always causal and unscaled", named="not scaled", is_causal=to(True), scale=to(1.0)
)

# intel/ipex-llm#12619. Assumed: padding to a multiple of 16.
fault(
    "default scale of the padded head",
    "!scale",
    "scale is about",
    scale=lambda x, s: round_up(s.H, 16) ** -0.5,
)


# openvinotoolkit/openvino#30758. Assumed: the other rows load as no restriction.
def first_row_only(neutral):
    def override(x, s):
        return np.where(np.arange(s.T)[:, None] == 0, x, neutral) if x.shape[2] == 1 else x

    return override


fault(
    "one-row mask is not broadcast over queries",
    "mask|bias",
    mask=first_row_only(True),
    bias=first_row_only(F32(0)),
)

# openvinotoolkit/openvino#36680
fault(
    "causal mask always aligned bottom-right",
    "causal+!bottom-right+!offset",
    "aligned bottom-right",
    past=lambda x, s: s.col <= s.row + s.S - s.T,
)


# Dao-AILab/flash-attention#2421
def nan_without_queries(x, s):
    return nan_where((s.q_len == 0) & s.in_keys.mT, x)


fault("NaN dk and dv with no queries", "qlen", dk=nan_without_queries, dv=nan_without_queries)

# google-research/tabfm#40
fault(
    "mask collapses to its chunk's first row",
    "mask|bias",
    **mask_and_bias(lambda x, s: x[:, :, np.arange(x.shape[2]) // TILE * TILE]),
)

# ml-explore/mlx#4022, by its stated trigger. Assumed: the garbage is NaN.
fault(
    "grouped decode breaks from 1024 keys",
    "gqa+decode",
    out=lambda x, s: nan_where(s.S >= 1024, x),
)


fault = faults_of(LOOP, "from reports, blind", LSTM)

# keras-team/keras#1001
fault(
    "backward outputs stay reversed",
    "reverse|bidirectional",
    sequence=lambda x, s: x[:, ::-1] if s.reverse else x,
)

# deeplearning4j/deeplearning4j#1030
fault(
    "backward direction runs over the padding",
    "bidirectional",
    steps=lambda x, s: x | s.reverse,
)

# rwth-i6/returnn#727. Assumed: it is read at the last valid position, as when running forward.
fault(
    "backward final output from the wrong end",
    "reverse|bidirectional",
    final=lambda x, s: (
        (s.sequence[np.arange(s.B), s.T - 1 - s.valid[:, ::-1].argmax(1)], x[1]) if s.reverse else x
    ),
)

# pytorch/pytorch#95137. Assumed: the wrong slice is the first layer's.
fault(
    "upper layers take the wrong initial state", "deep", state_index=lambda x, s: x % s.directions
)


# apache/mxnet#18203
def dx_overwrites_dy(dxs, s):
    s.done = getattr(s, "done", 0) + 1
    if s.done in (1, len(s.layers)):
        return dxs
    s.redone = getattr(s, "redone", {})
    index = s.layers[-s.done][1]
    found = s.redone[index] = {"h0": np.zeros_like(s.h0), "c0": np.zeros_like(s.c0)}
    return [dxs[0], direction_backward(s, index, dxs[0][..., s.H :], found)]


def with_redone(gradients, s):
    for index, found in getattr(s, "redone", {}).items():
        for name in ("h0", "c0"):
            gradients[name][index] = found.pop(name)[index]
        gradients |= found
    return gradients


fault(
    "dx overwrites dy in middle layers",
    "bidirectional+deep",
    dxs=dx_overwrites_dy,
    gradients=with_redone,
)

# ARM-software/ComputeLibrary#779. Assumed: NaN begins where the stated range ends.
fault(
    "sigmoid is NaN beyond 40",
    i=lambda x, s: nan_where(abs(s.zi) > 40, x),
    f=lambda x, s: nan_where(abs(s.zf) > 40, x),
    o=lambda x, s: nan_where(abs(s.zo) > 40, x),
)

# jax-ml/jax#15169
fault(
    "final state taken after the padding",
    "lengths",
    named="seq_lengths is ignored",
    steps=lambda x, s: x | (not s.reverse),
)


# flagos-ai/FlagGems#5015, its second defect. Assumed: units that are never computed hold zeros.
def first_tile_of_units(x, s):
    return np.where(np.arange(s.H) < TILE, x, 0)


fault("only 128 hidden units computed", new_c=first_tile_of_units, new_h=first_tile_of_units)

# deeplearning4j/deeplearning4j#8838
fault("cotangent of c_n dropped", dc_n=zero)
