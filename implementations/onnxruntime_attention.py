"""ONNX Runtime's `Attention`, `MultiHeadAttention` and `GroupQueryAttention`, on the CPU."""

from typing import Any

import numpy as np
from numpy import ndarray

from pytest_attn_conformance import KnownFailure, attention_impl

from .onnxruntime_node import MICROSOFT, run


def _flat(*operands: ndarray) -> list[ndarray]:
    """All three operators take [B,T,N*H]."""
    return [x.reshape(*x.shape[:2], -1) for x in operands]


def _with_all_axes(x: ndarray | None, query: ndarray, key: ndarray) -> ndarray | None:
    """Only the axes B and N may broadcast."""
    if x is None:
        return None
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, (1, 1, query.shape[1], key.shape[1])))


def _standard(query: ndarray, key: ndarray, value: ndarray, **options: Any) -> ndarray:
    (output,) = run(
        "Attention",
        [*_flat(query, key, value), _with_all_axes(options["bias_or_mask"], query, key)],
        1,
        q_num_heads=query.shape[2],
        kv_num_heads=key.shape[2],
        is_causal=int(options["is_causal"]),
        scale=options["scale"],
        softcap=options["softcap"],
    )
    return output


def _multi_head(query: ndarray, key: ndarray, value: ndarray, **options: Any) -> ndarray:
    bias = _with_all_axes(options["bias_or_mask"], query, key)
    (output,) = run(
        "MultiHeadAttention",
        [*_flat(query, key, value), None, options["lengths"], bias],
        1,
        MICROSOFT,
        num_heads=query.shape[2],
        unidirectional=int(options["is_causal"]),
        scale=options["scale"],
    )
    return output


def _group_query(query: ndarray, key: ndarray, value: ndarray, **options: Any) -> ndarray:
    (B, S, K, _), window = key.shape, options["window"]
    lengths = [np.full(B, S - 1, np.int32), np.array(S, np.int32)]  # The last key, and the total.
    bias = _with_all_axes(options["bias_or_mask"], query, key)
    output, _, _ = run(
        "GroupQueryAttention",
        [*_flat(query, key, value), None, None, *lengths, None, None, None, bias, options["sinks"]],
        3,
        MICROSOFT,
        num_heads=query.shape[2],
        kv_num_heads=K,
        scale=options["scale"],
        softcap=options["softcap"],
        local_window_size=None if window is None else int(np.ravel(window)[0]) + 1,
    )
    return output


OPERATORS = {"attention": _standard, "multihead": _multi_head, "groupquery": _group_query}


@attention_impl(
    framework="numpy",
    dtypes=["float32", "float16"],
    value_dim=True,
    axes={"op": list(OPERATORS)},
    unsupported=[
        "unbatched|bias-float32",
        "bias+mask",
        "scale-zero",  # It stands for the default.
        "op-attention+scale-negative|kv-lengths",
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
            reason="with more keys than queries, MultiHeadAttention's last query sees every key",
        ),
        KnownFailure(
            when="op-multihead+kv-lengths+peaked-logits-few-extreme",
            kinds=["values"],
            reason="MultiHeadAttention hides a key by adding -10,000, which a larger logit outdoes",
        ),
        KnownFailure(
            when="op-attention+float16+low-logits|high-logits|peaked-logits|overflow|huge-bias",
            kinds=["values", "not-finite"],
            reason="Attention keeps its logits in float16",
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
    output = OPERATORS[op](
        query,
        key,
        value,
        bias_or_mask=mask if bias is None else bias,
        scale=scale,
        is_causal=is_causal,
        lengths=key_value_seq_lengths,
        window=local_window_size,
        softcap=logit_softcap,
        sinks=sinks,
    )
    return output.reshape(*query.shape[:3], -1)
