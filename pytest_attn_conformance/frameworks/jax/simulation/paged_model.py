"""cuDNN's paged attention: the dense model, on the keys and values that the tables name.

(q, key_pages, value_pages, [bias], q_len, kv_len, key_table, value_table) -> as for a dense call

The pages have the query's layout, with P and L in the place of B and T. A table is [B,1,M,1].
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..host_call import Shapes
from . import attention_model
from .custom_call import CustomCall, Tensor, left_open, require, require_tensors


def describe(call: CustomCall) -> dict[str, Any]:
    query, key, value, *rest, key_table, value_table = call.operands
    B, M = query.shape[0], key_table.shape[2]
    require_tensors("page tables", (key_table, value_table), [Tensor("i32", (B, 1, M, 1))] * 2)
    slots = 2 if attention_model.has_heads_first(call) else 1
    L = key.shape[slots]
    require(L.bit_count() == 1, f"the page size needs to be a power of 2, not {L}")

    def gathered(pages: Tensor) -> Tensor:
        shape = [B, *pages.shape[1:]]
        shape[slots] *= M
        return Tensor(pages.dtype, tuple(shape))

    dense = replace(call, operands=(query, gathered(key), gathered(value), *rest))
    return attention_model.describe(dense, always_padded=True)


def _gather(pages: np.ndarray, table: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[B,S,K,H], from pages [P,L,K,H] and a table [B,M]."""
    (P, L, K, H), (B, M) = pages.shape, table.shape
    used = np.arange(M * L) < lengths[:B, None]
    missing = (table < 0) | (table >= P)
    require(not missing[used[:, ::L]].any(), f"a table names a page outside 0..{P - 1}")
    if missing.any():
        raise left_open("an unused table entry that names no page")
    tokens = pages[table].reshape(B, M * L, K, H)
    if not np.isfinite(tokens[~used]).all():
        raise left_open("NaN or infinity in the slots past a length")
    return tokens


def execute(spec: dict[str, Any], operands: list[np.ndarray], shapes: Shapes) -> list[np.ndarray]:
    query, key, value, *bias, q_len, kv_len, key_table, value_table = operands
    if spec["heads_first"]:
        query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    key = _gather(key, key_table[:, 0, :, 0], kv_len)
    value = _gather(value, value_table[:, 0, :, 0], kv_len)
    dense = [query, key, value, *bias, q_len, kv_len]
    results = attention_model.execute(spec | {"heads_first": False}, dense, shapes)
    for result in results:
        for example, length in zip(result, q_len, strict=False):
            example[:, length:] = np.nan  # Nothing promises that these rows are written.
    return results
