"""A forward-only flash attention kernel in Triton."""

import torch
import triton
import triton.language as tl

from pytest_attn_conformance import attention_impl


@triton.jit
def rows(start, strides, positions, length, H: tl.constexpr):
    """Pointers to some rows of one head, and which of them exist."""
    pointers = start + positions[:, None] * strides[2] + tl.arange(0, H)[None, :] * strides[3]
    return pointers, positions[:, None] < length


@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 64)], key=["T", "S"])
@triton.jit
def flash(
    q, k, v, out, qs, ks, vs, outs, T, S, G, scale,
    H: tl.constexpr, CAUSAL: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    t, n = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    b = tl.program_id(2).to(tl.int64)  # An example's offset may pass 2^31.
    pointers, exist = rows(q + b * qs[0] + n * qs[1], qs, t, T, H)
    query = tl.load(pointers, exist, 0)
    largest = tl.full([BLOCK], float("-inf"), tl.float32)
    total, output = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, H], tl.float32)
    for first in range(0, S, BLOCK):
        s = first + tl.arange(0, BLOCK)
        pointers, exist = rows(k + b * ks[0] + n // G * ks[1], ks, s, S, H)
        key = tl.load(pointers, exist, 0)
        logits = scale * tl.dot(query, tl.trans(key), input_precision="ieee")  # Not in TF32.
        seen = s[None, :] < S
        if CAUSAL:
            seen = seen & (s[None, :] <= t[:, None])
        logits = tl.where(seen, logits, float("-inf"))
        latest = tl.maximum(largest, logits.max(1))
        weights, fading = tl.exp(logits - latest[:, None]), tl.exp(largest - latest)
        pointers, exist = rows(v + b * vs[0] + n // G * vs[1], vs, s, S, H)
        value = tl.load(pointers, exist, 0)
        output *= fading[:, None]
        output += tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        total, largest = total * fading + tl.sum(weights, 1), latest
    pointers, exist = rows(out + b * outs[0] + n * outs[1], outs, t, T, H)
    tl.store(pointers, output / total[:, None], exist)


@attention_impl(
    framework="torch", layout="BNTH", gradients=False, head_dims=[32, 64], unsupported=["unbatched"]
)
def attention(q, k, v, *, scale=None, is_causal=False):
    (B, N, T, H), (_, K, S, _) = q.shape, k.shape
    out = torch.empty_like(q)
    strides = (x.stride() for x in (q, k, v, out))
    scale = H**-0.5 if scale is None else scale
    flash[lambda meta: (triton.cdiv(T, meta["BLOCK"]), N, B)](
        q, k, v, out, *strides, T, S, N // K, scale, H, is_causal
    )
    return out
