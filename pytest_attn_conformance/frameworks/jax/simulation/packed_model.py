"""cuDNN's packed attention: the dense model, on each sequence that the offsets point at.

The operands are a dense call's with lengths, and then q_offsets and kv_offsets. An example holds G
sequences, so cuDNN reads B x G lengths, and the statistics are [B x G,N,T].

An offset counts elements from the start of a buffer. XLA gives the query's offsets to the output
too, and the key's to the value, whatever their widths. So the model addresses flat memory.
"""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ..host_call import Shapes
from . import attention_model
from .custom_call import CustomCall, Tensor, left_open, require


def describe(call: CustomCall) -> dict[str, Any]:
    *arrays, q_len, kv_len, q_offsets, kv_offsets = call.operands
    B, T, N, _ = arrays[0].shape
    count = B * call.config["cudnn_fmha_backend_config"]["max_seg_per_batch"]
    for what, tensors, least in (
        ("lengths", (q_len, kv_len), count),
        ("offsets", (q_offsets, kv_offsets), count + 1),
    ):
        enough = all(x.dtype == "i32" and prod(x.shape) >= least for x in tensors)
        require(enough, f"it reads {least} int32 {what} from each of {tensors[0]} and {tensors[1]}")
    if attention_model.has_heads_first(call):
        raise left_open("packed sequences in the layout BNTH")

    def dense(tensors: Any) -> tuple[Tensor, ...]:
        stats = Tensor("f32", (count, N, T))
        return tuple(Tensor("f32", (B, N, T)) if x == stats else x for x in tensors)

    call = replace(call, operands=dense([*arrays, q_len, kv_len]), results=dense(call.results))
    spec = attention_model.describe(call, always_padded=True)
    if spec["bias"]:
        raise left_open("packed sequences with a bias or mask")
    return spec | {"sequences": count}


class _Buffer:
    """An array [B,T,N,H] as flat memory, and where each sequence's rows lie in it."""

    def __init__(self, array: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> None:
        self.array, self._flat = array, array.reshape(-1)
        self._spans = [
            slice(offset, offset + length * prod(array.shape[2:]))
            for offset, length in zip(offsets.tolist(), lengths.tolist(), strict=False)
        ]
        self.owners = np.zeros(array.shape, np.int32)
        for span in self._spans:
            inside = span.start == span.stop or 0 <= span.start < span.stop <= array.size
            require(
                inside, f"a sequence lies at {span.start}..{span.stop} of {array.size} elements"
            )
            self.owners.reshape(-1)[span] += 1

    def rows(self, sequence: int) -> np.ndarray:
        """A view."""
        return self._flat[self._spans[sequence]].reshape(-1, *self.array.shape[2:])

    def example(self, sequence: int) -> np.ndarray:
        """A dense batch of one. A row of padding keeps an empty sequence from having no axis."""
        return np.pad(self.rows(sequence), ((0, 1), (0, 0), (0, 0)))[None]


def execute(spec: dict[str, Any], operands: list[np.ndarray], shapes: Shapes) -> list[np.ndarray]:
    q, k, v, *saved = operands[:-4]
    q_len, kv_len, q_offsets, kv_offsets = (x.ravel()[: spec["sequences"]] for x in operands[-4:])
    for lengths, most in ((q_len, q.shape[1]), (kv_len, k.shape[1])):
        require(((lengths >= 0) & (lengths <= most)).all(), f"lengths {lengths} not in 0..{most}")
    queries, keys = (q_offsets, q_len), (kv_offsets, kv_len)

    inputs = [_Buffer(q, *queries), _Buffer(k, *keys), _Buffer(v, *keys)]
    inputs += [_Buffer(x, *queries) for x in saved[1:]]
    # The last of five is cuDNN's own output, whose padding it must be able to bear.
    if not all(np.isfinite(x.array[x.owners == 0]).all() for x in inputs[:4]):
        raise left_open("NaN or infinity in the rows outside the sequences")

    # NaN stands for memory that no sequence writes, or that two do in no known order.
    sides = (queries, keys, keys) if spec["backward"] else (queries,)
    outputs = [
        _Buffer(np.full((B, T, N, H), np.nan, np.float32), *side)
        for (B, N, T, H), side in zip(shapes, sides, strict=False)
    ]
    stats = [np.full(shape, np.nan, np.float32) for shape in shapes[len(sides) : -1]]
    for n, T in enumerate(q_len):
        arrays = [x.example(n) for x in inputs]
        if spec["backward"]:
            arrays.insert(3, np.pad(saved[0][n, None, :, :T], ((0, 0), (0, 0), (0, 1))))
        results = _dense(spec, arrays, [q_len[n, None], kv_len[n, None]])
        for output, result in zip(outputs, results, strict=False):
            output.rows(n)[...] = result[0].swapaxes(0, 1)[:-1]
        for array in stats:
            array[n, :, :T] = results[1][0, :, :T]
    return [np.where(x.owners > 1, np.nan, x.array).swapaxes(1, 2) for x in outputs] + stats


def _dense(
    spec: dict[str, Any], arrays: list[np.ndarray], lengths: list[np.ndarray]
) -> list[np.ndarray]:
    q, k, v = (x.swapaxes(1, 2).shape for x in arrays[:3])
    shapes = [q, k, v] if spec["backward"] else [(*q[:3], v[3]), q[:3]]
    return attention_model.execute(spec, arrays + lengths, [*shapes, (0,)])
