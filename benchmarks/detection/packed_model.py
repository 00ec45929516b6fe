"""Packed attention: the dense model on a batch that holds one sequence in each example.

Every step of the dense model keeps its name and axes, with T and S the longest lengths. During a
run `s.given` holds that batch, and `s.packed` the caller's arguments.
"""

import numpy as np

from . import attention_model as dense
from .steps import Model


def facts(given):
    """Those of a dense call of the longest lengths."""

    def longest(name, length):
        x = given[name]
        return np.broadcast_to(np.zeros((), x.dtype), (1, length, *x.shape[1:]))

    T, S = given["max_query_length"], given["max_key_value_length"]
    arrays = {name: longest(name, n) for name, n in (("query", T), ("key", S), ("value", S))}
    return dense.facts(given | arrays)


def layout(starts):
    """The packed row of each place in the batch, and whether its sequence reaches that far."""
    starts = np.asarray(starts)
    lengths = np.diff(starts)
    position = np.arange(lengths.max(initial=1))
    return starts[:-1, None] + position, position < lengths[:, None]


def unpack(x, rows, real):
    """Padding is never read, as it may hold NaN."""
    batch = np.zeros((*rows.shape, *x.shape[1:]), x.dtype)
    batch[real] = x[rows[real]]
    return batch


def pack(batch, rows, real, size):
    x = np.zeros((size, *batch.shape[2:]), batch.dtype)
    x[rows[real]] = batch[real]
    return x


def forward(s):
    s.packed = given = s.given
    s.q_rows, s.q_real = layout(given["query_starts"])
    s.kv_rows, s.kv_real = layout(given["key_value_starts"])
    s.given = given | {
        "query": unpack(given["query"], s.q_rows, s.q_real),
        "key": unpack(given["key"], s.kv_rows, s.kv_real),
        "value": unpack(given["value"], s.kv_rows, s.kv_real),
        "query_seq_lengths": s.q_real.sum(1),
        "key_value_seq_lengths": s.kv_real.sum(1),
    }
    size = len(given["query"])
    return {name: pack(x, s.q_rows, s.q_real, size) for name, x in dense.forward(s).items()}


def backward(s):
    s.cotangents = {"output": unpack(s.cotangents["output"], s.q_rows, s.q_real)}
    found = dense.backward(s)
    found["query"] = pack(found["query"], s.q_rows, s.q_real, len(s.packed["query"]))
    for name in ("key", "value"):
        found[name] = pack(found[name], s.kv_rows, s.kv_real, len(s.packed[name]))
    return found


PACKED = Model(forward, backward, facts, None)
