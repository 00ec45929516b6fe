"""Model-written faults of paged attention.

An example gives each sequence's number of `queries` and `keys`, and the page size L. `pages` is
the cache's dtype if it is quantised, and `first_page` the lowest page in use. Unused slots hold
NaN. Output that the real kernel leaves unwritten is zero here.
"""

import math

import numpy as np

from ..paged_faults import Decode, Fault, round_up
from ..paged_model import Kernel, as_function

FAULTS, EXAMPLES = {}, {}


def fault(description, report, example, assumed=False):
    def register(kernel):
        FAULTS[description] = Fault(as_function(kernel), report, assumed)
        EXAMPLES[description] = example
        return kernel

    return register


# tt-metal#38004: a page of fewer than 32 slots is padded to a tile with zeros. A decode counts the
# padding as keys, so it weighs those rows and stops short of the real end.
# Assumed: only in bfloat16, the device's usual dtype.
@fault(
    "decode counts the padding of pages smaller than a tile",
    "tt-metal 38004",
    dict(queries=[1], keys=[48], N=8, K=2, H=128, L=16, dtype="bfloat16"),
    assumed=True,
)
class PaddedPages(Kernel):
    def applies(self):
        return self.decode and self.page_size < 32 and self.query.dtype.name == "bfloat16"

    def read_slots(self, s, j):
        return self.page_slots(s, j // 32, np.minimum(j % 32, self.page_size - 1))

    def padded(self, data, j):
        return np.where((j % 32 < self.page_size)[:, None, None], data, np.float32(0))

    def keys(self, s, j):
        return self.padded(super().keys(s, j), j)

    def values(self, s, j):
        return self.padded(super().values(s, j), j)


# vllm#44850: the last tile of values is loaded whole, and a weight of zero does not hide its NaN.
# Assumed: tiles of 16 keys in a decode and 32 otherwise, shrunk to divide the page.
@fault(
    "last tile of values is loaded without a mask",
    "vllm 44850",
    dict(queries=[1], keys=[100], N=8, K=2, H=128, L=64, dtype="bfloat16"),
    assumed=True,
)
class UnmaskedTail(Kernel):
    def span(self, s):
        tile = math.gcd(self.page_size, 16 if self.decode else 32)
        return np.arange(self.first_key(s), round_up(s.length, tile))


# sglang#24198: a prefill attends to its cached prefix in a separate call, which is not given the
# scales of the fp8 cache.
@fault(
    "prefill reads a cached fp8 prefix without its scales",
    "sglang 24198",
    dict(queries=[20], keys=[84], N=8, K=2, H=128, L=1, dtype="bfloat16", pages="float8_e4m3fn"),
)
class UnscaledPrefix(Kernel):
    def applies(self):
        return self.fp8 and not self.decode

    def unscaled_prefix(self, scaled, pages, s, j):
        raw = self.load(pages, None, self.slots(s, j))
        return np.where((j < s.cached)[:, None, None], raw, scaled)

    def keys(self, s, j):
        return self.unscaled_prefix(super().keys(s, j), self.key_pages, s, j)

    def values(self, s, j):
        return self.unscaled_prefix(super().values(s, j), self.value_pages, s, j)


# mlc-llm#2543: a prefill counts its tiles in rows of (query, head), yet moves on by whole queries.
# If the group does not divide the tile, the tiles can run out before the last rows.
@fault(
    "prefill tiles run out when the group does not divide them",
    "mlc-llm 2543",
    dict(queries=[32], keys=[48], N=12, K=2, H=128, L=16, dtype="float16"),
)
class TilesRunOut(Kernel):
    def applies(self):
        return not self.decode

    def attend(self, s):
        output, residual = super().attend(s)
        tile = 64 // self.query.dtype.itemsize // max(self.head_dim // 128, 1)
        tiles = math.ceil(s.queries * self.group / tile)
        covered = (tiles - 1) * (tile - tile % self.group) + tile
        row = np.arange(s.queries)[:, None] * self.group + np.arange(self.heads) % self.group
        return output * (row < covered)[..., None], residual * (row < covered)


# hpc-ops#6: in a split bfloat16 decode, every key head stores the logsumexps of its chunks in the
# first one's place. There are up to 16 chunks, of at least 512 keys.
# Assumed: the last key head writes last, and the other places hold zero; the batch is small
# enough for that split; chunks are multiples of 64.
@fault(
    "key heads share one place for the logsumexps of a split decode",
    "hpc-ops 6",
    dict(queries=[1], keys=[1024], N=16, K=2, H=128, L=64, dtype="bfloat16"),
    assumed=True,
)
class SharedChunkStatistics(Kernel):
    def applies(self):
        return self.decode and self.key_heads > 1 and self.query.dtype.name == "bfloat16"

    def weights(self, shifted):
        weights, keys = super().weights(shifted), shifted.shape[-1]
        chunk = max(round_up(math.ceil(keys / 16), 64), 512)
        if keys <= chunk:
            return weights
        totals = np.add.reduceat(weights, np.arange(0, keys, chunk), axis=-1)
        stored = np.ones_like(totals)
        stored[: self.group] = totals[-self.group :]
        return weights * (stored / np.maximum(totals, 1e-30))[..., np.arange(keys) // chunk]


# aiter#3062: with pages of 16, the kernels for decodes and short drafts misread pages from 65536.
# Assumed: the page number keeps its low 16 bits; up to 4 queries a sequence; half precision.
@fault(
    "page numbers wrap at 65536",
    "aiter 3062",
    dict(queries=[1], keys=[256], N=8, K=1, H=8, L=16, dtype="bfloat16", first_page=65536),
    assumed=True,
)
class PageNumbersWrap(Kernel):
    def applies(self):
        half = self.query.dtype.itemsize == 2
        return half and self.page_size == 16 and self.counts.max(initial=0) <= 4

    def read_slots(self, s, j):
        return self.slots(s, j) % (2**16 * self.page_size)


# aiter#5654: with bfloat16 queries, an fp8 cache and groups of 16, a length from 241 to 255 enters
# the loop over whole tiles of 256 and gives NaN.
# Assumed: only in a decode, and whatever the unused slots hold.
@fault(
    "fp8 decode with groups of 16 gives NaN just below one tile",
    "aiter 5654",
    dict(queries=[1], keys=[250], N=16, K=1, H=128, L=16, dtype="bfloat16", pages="float8_e4m3fn"),
    assumed=True,
)
class ShortTail(Kernel):
    def applies(self):
        return self.decode and self.fp8 and self.group == 16 and self.query.dtype.name == "bfloat16"

    def attend(self, s):
        output, residual = super().attend(s)
        return output * np.nan if 241 <= s.length <= 255 else output, residual


# openvino#38034: a windowed decode launches as many partitions as its longest sequence needs. A
# shorter one whose window touches one page more can lose its newest keys.
# Assumed: partitions of 256 keys; any page size, though that plugin has only 16.
@fault(
    "windowed decode takes its partition count from the longest sequence",
    "openvino 38034",
    dict(queries=[1, 1], keys=[1024, 520], N=8, K=2, H=64, L=16, dtype="float16")
    | dict(local_window_size=511),
    assumed=True,
)
class PartitionsOfTheLongest(Decode):
    def first_slot(self, s):
        return self.first_key(s) // self.page_size * self.page_size

    def span(self, s):
        j = super().span(s)
        if self.window is None:
            return j
        longest = max(self.sequences(), key=lambda other: other.length)
        needed = round_up(longest.length, self.page_size) - self.first_slot(longest)
        return j[j < self.first_slot(s) + round_up(needed, 256)]
