"""Triton kernels to plant faults in, as source. The faults are model-written."""

import runpy
from pathlib import Path

FLASH = (Path(__file__).parents[2] / "examples" / "pytorch" / "triton_flash.py").read_text()

# It takes contiguous caches, so only a page's number can take an offset past 2^31.
DECODE = """
import torch
import triton
import triton.language as tl

from pytest_attn_conformance import paged_attention_impl


@triton.jit
def decode(q, keys, values, out, table, lengths, M, page_size, H: tl.constexpr, L: tl.constexpr):
    b, slot, h = tl.program_id(0), tl.arange(0, L), tl.arange(0, H)
    length, query = tl.load(lengths + b), tl.load(q + b * H + h).to(tl.float32)
    largest, total = tl.full([1], -3e38, tl.float32), tl.zeros([1], tl.float32)
    output = tl.zeros([H], tl.float32)
    for m in range(tl.cdiv(length, L)):
        page = tl.load(table + b * M + m).to(tl.int64)
        used, where = m * L + slot < length, page * page_size + slot[:, None] * H + h
        key = tl.load(keys + where, used[:, None], 0).to(tl.float32)
        value = tl.load(values + where, used[:, None], 0).to(tl.float32)
        logits = tl.where(used, tl.sum(query * key, 1) * H**-0.5, float("-inf"))
        latest = tl.maximum(largest, tl.max(logits, 0))
        weights, fading = tl.exp(logits - latest), tl.exp(largest - latest)
        output = output * fading + tl.sum(weights[:, None] * value, 0)
        total, largest = total * fading + tl.sum(weights, 0), latest
    tl.store(out + b * H + h, output / total)


@paged_attention_impl(
    framework="torch", decode_only=True, heads=[(1, 1)], head_dims=[32], page_sizes=[16],
    dtypes=["float32", "float16"], unsupported=["strides"],
)
def attention(q, keys, values, table, starts, lengths):
    (_, L, _, H), out = keys.shape, torch.empty_like(q)
    decode[(len(q),)](q, keys, values, out, table, lengths, table.shape[1], L * H, H, L)
    return out
"""


def written(folder, source, *changes):
    """`changes` are an old text and its new one, in turn."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    path = folder / f"kernel{len(list(folder.iterdir()))}.py"
    path.write_text(source)
    return path


def load(folder, source, *changes):
    return runpy.run_path(str(written(folder, source, *changes)))["attention"]
