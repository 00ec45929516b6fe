"""cuDNN's fused attention in NumPy. `benchmarks/cudnn.md` lists what this assumes.

Forward:  (q, k, v, [bias], [q_len, kv_len]) -> (out, [stats], workspace)
Backward: (q, k, v, stats, d_out, [bias], out, [q_len, kv_len]) -> (dq, dk, dv, [dbias], workspace)

Operands are BTNH or BNTH, as the config says. Results are always BNTH.
"""

import re
from math import prod
from typing import Any

import jax
import numpy as np

from ..host_call import Shapes
from .custom_call import CustomCall, Tensor, not_modelled, require, require_tensors

_TARGET = re.compile(r"__cudnn\$fmha(ScaleBias)?Softmax(Backward)?")
_MASKS = ("NO_MASK", "CAUSAL", "PADDING", "PADDING_CAUSAL")


def has_heads_first(call: CustomCall) -> bool:
    product = "bmm2_grad_gemm2" if "Backward" in call.target else "bmm1"
    dots = call.config["cudnn_fmha_backend_config"][f"{product}_dot_dimension_numbers"]
    return dots["lhs_batch_dimensions"] == ["0", "1"]


def describe(call: CustomCall, always_padded: bool = False) -> dict[str, Any]:
    """What `execute` needs to know of the call. Raises for a call that cuDNN would refuse."""
    name = _TARGET.fullmatch(call.target)
    if name is None:
        raise not_modelled(f"{call.target} (dropout or FP8)")
    config = call.config["cudnn_fmha_backend_config"]
    if config["mask_type"] not in _MASKS:
        raise not_modelled(f"the mask type {config['mask_type']}")
    description = {
        "backward": bool(name[2]),
        "bias": bool(name[1]),
        # Older XLA describes every bias to cuDNN in the query's dtype (jax issue 32242).
        "bias_misread": jax.__version_info__ < (0, 8, 1),
        "causal": "CAUSAL" in config["mask_type"],
        "heads_first": has_heads_first(call),
        "padded": always_padded or "PADDING" in config["mask_type"],
        "scale": float(config["fmha_scale"]),
        "window": int(config["sliding_window_length"]),
    }
    _validate(call, description)
    return description


def _validate(call: CustomCall, spec: dict[str, Any]) -> None:
    ranks = [len(tensor.shape) for tensor in call.operands[:3]]
    require(ranks == [4, 4, 4], "query, key and value must have four axes")
    dtype = call.operands[0].dtype
    require(dtype in ("bf16", "f16"), f"it takes bf16 or f16, not {dtype}")
    order = (0, 1, 2, 3) if spec["heads_first"] else (0, 2, 1, 3)
    (B, N, T, H), (_, K, S, _), (_, _, _, V) = (
        [tensor.shape[axis] for axis in order] for tensor in call.operands[:3]
    )

    def operand(*shape: int) -> Tensor:
        return Tensor(dtype, tuple(shape[axis] for axis in order))

    out, stats = operand(B, N, T, V), Tensor("f32", (B, N, T))
    operands = [operand(B, N, T, H), operand(B, K, S, H), operand(B, K, S, V)]
    operands += [stats, out] if spec["backward"] else []
    bias = list(call.operands[len(operands) :][:1]) if spec["bias"] else []
    require(bias or not spec["bias"], "the bias is missing")
    operands += bias + ([out] if spec["backward"] else [])
    # cuDNN reads B lengths whatever the array's shape. JAX leaves some unsplit when it shards, and
    # passes [B,1] for packed examples of one sequence each.
    for lengths in call.operands[-2:] if spec["padded"] else ():
        operands.append(Tensor("i32", lengths.shape if prod(lengths.shape) >= B else (B,)))
    require_tensors("operands", call.operands, operands)

    if spec["backward"]:
        results = [Tensor(dtype, shape) for shape in ((B, N, T, H), (B, K, S, H), (B, K, S, V))]
        results += bias
    else:
        results = [Tensor(dtype, (B, N, T, V)), stats]
    optional = 1 if bias or not spec["backward"] else 0
    count = max(len(call.results) - 1, len(results) - optional)
    require_tensors("results", call.results[:-1], results[:count])

    require(min(B, N, K, T, S, H, V) > 0, "an axis is empty")
    require(N % K == 0, f"{N} query heads are not a multiple of {K} key heads")
    require(H % 8 == 0 and V % 8 == 0, "head dims must be multiples of 8")
    for tensor in bias:
        forms = [(b, n, T, S) for b in (1, B) for n in (1, N)]
        require(tensor.shape in forms, f"the bias {tensor} is not [{B} or 1,{N} or 1,{T},{S}]")
    if spec["window"] and not spec["padded"]:
        require(T <= S, "Sliding window attention is only supported with max_s_q <= max_s_kv")
    if spec["backward"]:
        require(T > 1 or S > 1, "s_q = s_kv = 1 is not supported")
        # Ampere's limit is 128, which JAX enforces itself.
        require(V <= 256, f"the backward pass takes a value dim up to 256, not {V}")


def _visible(spec: dict[str, Any], T: int, S: int, lengths: list[int]) -> np.ndarray:
    row, column = np.arange(T)[:, None], np.arange(S)[None, :]
    visible = np.ones((T, S), bool)
    if spec["causal"]:
        visible &= column <= row
    if spec["window"]:
        visible &= column > row - spec["window"]
    if lengths:
        visible &= (row < lengths[0]) & (column < lengths[1])
    return visible


def _reread(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The bytes of `x`, followed by zeros, taken for an array of the same shape in `dtype`."""
    memory = x.tobytes().ljust(x.size * dtype.itemsize, b"\0")
    return np.frombuffer(memory, dtype, count=x.size).reshape(x.shape)


def execute(spec: dict[str, Any], operands: list[np.ndarray], shapes: Shapes) -> list[np.ndarray]:
    """Float32 arithmetic, with the operands of each matrix product in the input dtype."""
    dtype = operands[0].dtype

    def rounded(x: np.ndarray) -> np.ndarray:
        return x.astype(dtype).astype(np.float32)

    def take() -> np.ndarray:
        x = operands.pop(0).astype(np.float32)
        return x if spec["heads_first"] else x.swapaxes(1, 2)

    q, k, v = take(), take(), take()
    (B, N, T, _), (_, K, S, _) = q.shape, k.shape
    stats, d_out = (operands.pop(0), take()) if spec["backward"] else (q, q)
    bias = operands.pop(0) if spec["bias"] else np.zeros((1, 1, 1, 1), dtype)
    bias_dtype = bias.dtype
    bias = (_reread(bias, dtype) if spec["bias_misread"] else bias).astype(np.float32)
    out = take() if spec["backward"] else q
    for lengths, most in zip(operands, (T, S), strict=False):
        require(((lengths >= 0) & (lengths <= most)).all(), f"lengths {lengths} not in 0..{most}")

    scale = np.float32(spec["scale"])
    results = [np.zeros(shape, np.float32) for shape in shapes[:-1]]
    for b, n in np.ndindex(B, N):
        kv_head, shared = (b, n // (N // K)), (b % bias.shape[0], n % bias.shape[1])
        visible = _visible(spec, T, S, [lengths.flat[b] for lengths in operands])
        logits = np.where(visible, q[b, n] @ k[kv_head].T * scale + bias[shared], -np.inf)
        if spec["backward"]:
            p = np.where(np.isneginf(logits), 0, np.exp(logits - stats[b, n, :, None]))
            row_sums = (d_out[b, n] * out[b, n]).sum(-1, keepdims=True)
            d_logits = np.where(visible, p * (d_out[b, n] @ v[kv_head].T - row_sums), 0)
            d_scores = rounded(d_logits * scale)
            results[0][b, n] = d_scores @ k[kv_head]
            results[1][kv_head] += d_scores.T @ q[b, n]
            results[2][kv_head] += rounded(p).T @ d_out[b, n]
            if len(results) == 4:
                results[3][shared] += d_logits
        else:
            top = logits.max(-1, keepdims=True)
            empty = np.isneginf(top)
            top = np.where(empty, 0, top)
            weights = np.exp(logits - top)
            total = np.where(empty, 1, weights.sum(-1, keepdims=True))
            results[0][b, n] = rounded(weights) @ v[kv_head] / total
            if len(results) == 2:
                results[1][b, n] = np.where(empty, -np.inf, top + np.log(total))[:, 0]
    if len(results) == 4:
        # XLA has cuDNN write dbias in the query's dtype even into the buffer of a float32 bias, so
        # that gradient is garbage. benchmarks/cudnn.md shows how to see this in cuDNN's own log.
        results[3] = _reread(results[3].astype(dtype), bias_dtype)
    return results
