"""ONNX Runtime's `Attention`, `MultiHeadAttention` and `GroupQueryAttention`, on the CPU."""

import numpy as np
from numpy import ndarray

from pytest_attn_conformance import KnownFailure, attention_impl

from .onnxruntime_node import MICROSOFT, run


@attention_impl(
    framework="numpy",
    dtypes=["float32", "float16"],
    value_dim=True,
    axes={"op": ["attention", "multihead", "groupquery"]},
    unsupported=[
        "unbatched|bias-float32",
        "bias+mask",
        "scale-zero",  # It stands for the default.
        "op-attention+scale-negative|kv-lengths",
        # ONNX defines its logits in the inputs' dtype. `softmax_precision` applies only after that.
        "op-attention+float16+low-logits|high-logits|peaked-logits|overflow|huge-bias",
        "op-attention|op-multihead+window|sinks",
        "op-multihead+gqa|mqa|mask|softcap",
        # It is always causal, and with no cache its keys are the queries' own.
        "op-groupquery+!causal",
        "op-groupquery+wide|tall|mask|kv-lengths|value-dim",
    ],
    known_failures=[
        KnownFailure(
            when="op-multihead+causal+wide",
            kinds=["values"],
            reason="With more keys than queries, MultiHeadAttention's last query sees every key. "
            "Smallest input: T = 2, q = k = 0, v = [1, 2, 4, 8]: the output is [1, 3.75].",
        ),
        KnownFailure(
            when="op-attention+causal+wide-decode",
            kinds=["values"],
            versions={"onnxruntime": "<1.28"},
            reason="Attention's single causal query sees every key. Smallest input: T = 1, "
            "q = k = 0, v = [1, 2, 4, 8]: the output is 3.75, not 1.",
        ),
    ],
)
def attention(
    query: ndarray,
    key: ndarray,
    value: ndarray,
    *,
    op: str = "attention",
    bias: ndarray | None = None,
    mask: ndarray | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    key_value_seq_lengths: ndarray | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    logit_softcap: float | None = None,
    sinks: ndarray | None = None,
) -> ndarray:
    (B, T, N, _), (_, S, K, _) = query.shape, key.shape
    flat = [x.reshape(*x.shape[:2], -1) for x in (query, key, value)]  # All three take [B,T,N*H].
    bias = mask if bias is None else bias
    if bias is not None:  # Only the axes B and N may broadcast.
        bias = np.broadcast_to(bias, np.broadcast_shapes(bias.shape, (1, 1, T, S)))

    if op == "attention":
        (output,) = run(
            "Attention",
            [*flat, bias],
            1,
            q_num_heads=N,
            kv_num_heads=K,
            is_causal=int(is_causal),
            scale=scale,
            softcap=logit_softcap,
        )
    elif op == "multihead":
        (output,) = run(
            "MultiHeadAttention",
            [*flat, None, key_value_seq_lengths, bias],
            1,
            MICROSOFT,
            num_heads=N,
            unidirectional=int(is_causal),
            mask_filter_value=float(np.finfo(np.float32).min),  # A logit may outdo its -10,000.
            scale=scale,
        )
    elif op == "groupquery":
        last_key, total = np.full(B, S - 1, np.int32), np.array(S, np.int32)
        window = None if local_window_size is None else int(np.ravel(local_window_size)[0]) + 1
        output, _, _ = run(
            "GroupQueryAttention",
            [*flat, None, None, last_key, total, None, None, None, bias, sinks],
            3,
            MICROSOFT,
            num_heads=N,
            kv_num_heads=K,
            scale=scale,
            softcap=logit_softcap,
            local_window_size=window,
        )
    else:
        raise ValueError(f"unknown op {op!r}")
    return output.reshape(B, T, N, -1)
