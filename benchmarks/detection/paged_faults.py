"""Model-written faults of paged attention, each after a public bug report or fix.

They were written without sight of the suite. `assumed` marks a fault whose mechanism, tile size
or trigger the report leaves open. A call is a decode if no sequence has more than one query, and
a prefill otherwise. Output that the real kernel leaves unwritten is zero here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .paged_model import Kernel, as_function, flat


class Fault(NamedTuple):
    function: Callable
    report: str
    assumed: bool


FAULTS = {}


def fault(description, report, assumed=False):
    def register(kernel):
        FAULTS[description] = Fault(as_function(kernel), report, assumed)
        return kernel

    return register


def round_up(size, tile):
    return -(-size // tile) * tile


class Decode(Kernel):
    def applies(self):
        return self.decode


class WholePages(Kernel):
    """Loads the last page to its end, which is harmless until a subclass drops a guard."""

    def span(self, s):
        return np.arange(self.first_key(s), round_up(s.length, self.page_size))

    def values(self, s, j):
        return np.where((j < s.length)[:, None, None], super().values(s, j), np.float32(0))


# Addresses and lengths.


@fault("decode skips the end of a page that 128-key tiles do not divide", "TileOPs 1787")
class TilesPerPageRoundedDown(Kernel):
    def applies(self):
        return self.decode and self.page_size > 128 and self.page_size % 128 != 0

    def read_slots(self, s, j):
        covered = self.page_size // 128 * 128
        return self.page_slots(s, j // covered, j % covered)


@fault("slots wrap at 128 in larger pages", "flashinfer 4347", assumed=True)
class LargePagesWrap(Kernel):
    def read_slots(self, s, j):
        return self.page_slots(s, j // self.page_size, j % self.page_size % 128)


@fault(
    "decode at head dim 256, pages of 16 or 32: every second value tile repeats the pages before",
    "flashinfer 3022",
)
class ValuePagesNotAdvanced(Kernel):
    def applies(self):
        return self.decode and self.head_dim == 256 and self.page_size in (16, 32)

    def value_slots(self, s, j):
        return self.slots(s, np.where(j % 64 >= 32, j - 32, j))


@fault("prefill ignores the page table", "golang-design/accel 10")
class PrefillUnpaged(Kernel):
    def applies(self):
        return not self.decode

    def read_slots(self, s, j):
        return j % len(flat(self.key_pages))


@fault(
    "prefill reads the pool as packed rows when every length is below 16",
    "flashinfer 3106",
    assumed=True,
)
class ShortPrefillUnpaged(Kernel):
    def applies(self):
        return not self.decode and self.lengths.max() < 16

    def read_slots(self, s, j):
        return (self.lengths[: s.index].sum() + j) % len(flat(self.key_pages))


@fault("decode reads the next table entry too when the last page is full", "pegainfer 291")
class SurplusPage(Decode):
    def attend(self, s):
        if s.length % self.page_size == 0 and s.length // self.page_size < self.table.shape[1]:
            s = s._replace(length=s.length + self.page_size)
        return super().attend(s)


@fault("decode locates a sequence without the page padding of those before", "sglang-jax 1297")
class DenseOffsets(Decode):
    def read_slots(self, s, j):
        pages = round_up(self.lengths, self.page_size) // self.page_size
        listed = self.table[np.arange(self.table.shape[1]) < pages[:, None]]
        entries, offsets = np.divmod(self.lengths[: s.index].sum() + j, self.page_size)
        return listed[entries] * self.page_size + offsets


@fault("decode adds only a page's first 128 float32 or 256 16-bit values", "vllm 438")
class OneWarpPerPage(Kernel):
    def applies(self):
        return self.decode and not self.quantized

    def values(self, s, j):
        reached = j % self.page_size < 512 // self.query.itemsize
        return super().values(s, j) * reached[:, None, None]


@fault(
    "float16 decode at head dim 128, pages of 16, drops keys past 16384",
    "ROCm/vllm 22",
    assumed=True,
)
class ReductionTooShort(Kernel):
    def applies(self):
        shape = self.head_dim == 128 and self.page_size == 16 and self.group <= 16
        return self.decode and shape and self.key_pages.dtype == np.float16

    def visible(self, s, j):
        return super().visible(s, j) & (j < 16384)


@fault(
    "the sum of lengths restarts after 256 sequences, so the next has no keys",
    "onnxruntime 28200",
    assumed=True,
)
class ScanRestarts(Kernel):
    def attend(self, s):
        return (0, -np.inf) if s.index > 0 and s.index % 256 == 0 else super().attend(s)


@fault("the grid of 64-row tiles assumes that every sequence has a query", "onnxruntime 28409")
class LongestQueryGuessed(Kernel):
    def attend(self, s):
        output, residual = super().attend(s)
        reached = max(round_up(self.starts[-1] - len(self.counts) + 1, 64), 0)
        output[reached:] = residual[reached:] = 0
        return output, residual


# Heads.


@fault("decode tiles of 16 heads cross into the next group of more than 16", "FreeToken 177")
class HeadTilesCrossGroups(Kernel):
    def applies(self):
        return self.decode and self.group > 16 and self.group % 16 != 0

    def by_group(self, left, right):
        tiles_per_group = round_up(self.group, 16) // 16
        return left @ right[np.arange(self.heads) // 16 // tiles_per_group]


@fault("decode stores only the first 8 heads of a group", "b12x 24")
class EightHeadsStored(Decode):
    def attend(self, s):
        output, residual = super().attend(s)
        lost = np.arange(self.heads) % self.group >= 8
        output[:, lost] = residual[:, lost] = 0
        return output, residual


@fault("one-query sequences get no output below head dim 64", "vllm 34570")
class ValueLoopEmpty(Kernel):
    def attend(self, s):
        output, residual = super().attend(s)
        return (0 if s.queries == 1 and self.head_dim < 64 else output), residual


# Slots that no query sees.


@fault("values past the length in the last page are multiplied by zero", "vllm 47305")
class TailValuesLoaded(WholePages):
    values = Kernel.values


@fault(
    "values before the window in its first tile are multiplied by zero", "vllm 30887", assumed=True
)
class ExpiredValuesLoaded(Kernel):
    def span(self, s):
        return np.arange(self.first_key(s) // 32 * 32, s.length)


@fault("decode masks the rest of the last page by adding -inf", "Wan2GP 1628")
class AdditiveMask(Decode, WholePages):
    values = Kernel.values

    def mask(self, logits, visible):
        return logits + np.where(visible, np.float32(0), np.float32(-np.inf))


@fault("float16 weights never fall below 2**-24, even past the length", "torch-spyre 4517")
class ExpSaturates(WholePages):
    values = Kernel.values

    def applies(self):
        return self.query.dtype == np.float16

    def weights(self, shifted):
        return np.maximum(np.exp(shifted), np.float32(2**-24))


# Windows.


class WindowedDecode(Kernel):
    def applies(self):
        return self.decode and self.window is not None


@fault("decode drops the oldest key of the window", "sglang 32087")
class WindowOneShort(WindowedDecode):
    def visible(self, s, j):
        return super().visible(s, j) & (j > s.cached - self.window)


@fault("decode ignores the window", "mistral.rs 2094")
class WindowIgnored(WindowedDecode):
    def attend_all(self):
        self.window = None
        return super().attend_all()


@fault(
    "at head dim 64 the window skips whole key blocks but masks no key",
    "tpu-inference 1185",
    assumed=True,
)
class WindowByBlocks(Kernel):
    def applies(self):
        return self.head_dim == 64 and self.window is not None

    def span(self, s):
        block = round_up(128, self.page_size)
        return np.arange(self.first_key(s) // block * block, s.length)

    def visible(self, s, j):
        return j <= s.positions[:, None]


@fault(
    "every query of a chunk sees the cached keys in the first query's window",
    "executorch 21857",
    assumed=True,
)
class OneWindowOverCache(Kernel):
    def visible(self, s, j):
        return super().visible(s, j) | (j < s.cached)


# The soft cap.


@fault(
    "decode caps after masking, so the rest of a 32-key tile counts with logit -cap",
    "flashinfer 350",
    assumed=True,
)
class CapAfterMask(WholePages):
    def applies(self):
        return self.decode and self.softcap is not None

    def span(self, s):
        return np.arange(self.first_key(s), round_up(s.length, 32))

    def mask(self, logits, visible):
        return np.where(visible, logits, -self.softcap)


@fault("the cap's tanh is a ratio of exponentials, NaN beyond 88 caps", "vllm 56578")
class CapOverflows(Kernel):
    def applies(self):
        return self.softcap is not None

    def cap(self, logits):
        up, down = np.exp(logits / self.softcap), np.exp(-logits / self.softcap)
        return self.softcap * (up - down) / (up + down)


@fault("the cap is ignored", "vllm-metal 665")
class CapIgnored(Kernel):
    def cap(self, logits):
        return logits


# Sinks.


@fault("decode from quantized pages ignores the sinks", "kekzl/imp 1345")
class QuantizedSinksDropped(Kernel):
    def applies(self):
        return self.decode and self.quantized

    def sink_logits(self, s):
        return np.float32(-np.inf)


@fault(
    "with at most 8 queries a sequence, only its first has the sink",
    "TensorRT-LLM 15739",
    assumed=True,
)
class SpeculativeSinksDropped(Kernel):
    def applies(self):
        return self.counts.max(initial=0) <= 8

    def sink_logits(self, s):
        first = np.arange(s.queries)[:, None] == 0
        return np.where(first, super().sink_logits(s), np.float32(-np.inf))


@fault(
    "decode counts the sink twice when the window leaves the first of 4 splits empty",
    "rocm-libraries 12227",
    assumed=True,
)
class SinkCountedTwice(WindowedDecode):
    def sink_logits(self, s):
        split = round_up(s.length, 4 * 128) // 4
        return super().sink_logits(s) + np.float32(np.log(2) * (self.first_key(s) >= split))


@fault("prefill from fp8 pages scales the sink by the key scale", "b12x 119", assumed=True)
class SinkInKeyUnits(Kernel):
    def applies(self):
        return not self.decode and self.fp8 and self.sinks is not None and self.key_scale.ndim < 3

    def sink_logits(self, s):
        scales = np.repeat(np.broadcast_to(self.key_scale, self.key_heads), self.group)
        return (self.sinks * scales)[:, None, None]


@fault("the maximum leaves out the sink, so a large one overflows", "flash-attention 2752")
class SinkOutsideMaximum(Kernel):
    def peak(self, logits, sink):
        return super().peak(logits, np.float32(-np.inf))


# Range.


@fault("the maximum of the unscaled products starts at -5e4", "flashinfer 4267")
class FiniteInitialMaximum(Kernel):
    def applies(self):
        return self.scale > 0 and self.softcap is None

    def peak(self, logits, sink):
        return np.maximum(super().peak(logits, sink), np.float32(-5e4) * self.scale)

    def normalize(self, mixed, total):
        return np.where(total == 0, np.float32(0), mixed / total)


@fault("float16 decode keeps the unscaled products in float16", "Paddle 71919", assumed=True)
class HalfProducts(Kernel):
    def applies(self):
        return self.decode and self.key_pages.dtype == np.float16

    def products(self, s, j):
        return super().products(s, j).astype(np.float16).astype(np.float32)


# The residual.


@fault(
    "grouped decode split over more than 256 keys permutes the residual",
    "vllm-project/flash-attention 87",
    assumed=True,
)
class ResidualPermuted(Kernel):
    def applies(self):
        split = self.lengths.max(initial=0) > 256
        return split and (self.counts == 1).all() and self.group > 1 and self.window is None

    def attend_all(self):
        output, residual = super().attend_all()
        batch = len(self.counts)
        stored = residual[:batch].T.reshape(self.key_heads, batch, self.group)
        residual[:batch] = stored.transpose(1, 0, 2).reshape(batch, self.heads)
        return output, residual


@fault(
    "decode over more than 256 keys gives residual -inf if the window lies in one 64-key block",
    "sgl-kernel-xpu 487",
    assumed=True,
)
class IdleSplitStoresResidual(Kernel):
    def applies(self):
        split = self.lengths.max(initial=0) > 256
        return split and self.decode and self.window is not None and self.sinks is None

    def attend(self, s):
        output, residual = super().attend(s)
        return output, (-np.inf if self.first_key(s) // 64 == s.cached // 64 else residual)


# Reading quantized pages.


@fault("prefill from fp8 pages loses the scales when it returns the residual", "flashinfer 1023")
class ScalesLostWithResidual(Kernel):
    def applies(self):
        return not self.decode and self.fp8 and self.return_residual

    def load(self, pages, scale, slots):
        return super().load(pages, None, slots)


@fault("prefill reads the cached fp8 prefix without its scales", "sglang 18904")
class PrefixUnscaled(Kernel):
    def applies(self):
        return not self.decode and self.fp8

    def partly_scaled(self, pages, scale, s, j):
        slots = self.slots(s, j)
        cached = (j < s.cached)[:, None, None]
        return np.where(cached, self.load(pages, None, slots), self.load(pages, scale, slots))

    def keys(self, s, j):
        return self.partly_scaled(self.key_pages, self.key_scale, s, j)

    def values(self, s, j):
        return self.partly_scaled(self.value_pages, self.value_scale, s, j)


@fault("every head reads fp8 pages with the first head's scale", "sgl-kernel-xpu 252")
class FirstScaleOnly(Kernel):
    def applies(self):
        return self.fp8

    def load(self, pages, scale, slots):
        return super().load(pages, scale[:1] if scale.ndim == 1 else scale, slots)


# The write.


@fault("an int8 write with a scale per slot truncates toward zero", "vllm 45361")
class WriteTruncates(Kernel):
    def applies(self):
        return self.quantized and not self.fp8 and self.key_scale.ndim == 3

    def quantize(self, new, scales):
        return np.trunc(np.clip(new / scales, -128, 127))


@fault("an fp8 write does not divide by a scalar scale", "sglang 34765")
class WriteUnscaled(Kernel):
    def applies(self):
        return self.fp8 and self.key_scale.ndim == 0

    def quantize(self, new, scales):
        return super().quantize(new, np.float32(1))


@fault("padding rows are written to the last slot of the pool", "vllm 43810")
class PaddingInLastSlot(Kernel):
    padding_slot = -1

    def destinations(self):
        rows, slots = super().destinations()
        padding = np.full(len(self.query) - len(rows), self.padding_slot)
        return np.arange(len(self.query)), np.concatenate([slots, padding])


@fault("padding rows are written to the first slot of the pool", "sglang 36207")
class PaddingInFirstSlot(PaddingInLastSlot):
    padding_slot = 0


@fault("new 256-key blocks before the last 32-query tile's window are not kept", "sglang-jax 1606")
class WindowSkipsWriteBack(Kernel):
    def applies(self):
        return self.window is not None

    def returned_pages(self):
        pages = super().returned_pages()
        for s in self.sequences():
            last_tile = s.cached + (s.queries - 1) // 32 * 32
            skipped = np.arange(s.cached, max(last_tile - self.window, 0) // 256 * 256)
            slots = self.slots(s, skipped)
            for new, old in zip(pages, self.old_pages, strict=True):
                flat(new)[slots] = flat(old)[slots]
        return pages


@fault("the write adds to what the slot held", "llmman 118")
class WriteAccumulates(Kernel):
    def applies(self):
        return not self.quantized

    def store(self, pool, slots, data):
        super().store(pool, slots, pool[slots].astype(np.float32) + data)


@fault(
    "the write pads the head dim to a power of two and spills into the next slot",
    "mojo_opset 266",
    assumed=True,
)
class WriteSpills(Kernel):
    def store(self, pool, slots, data):
        spill = (1 << (self.head_dim - 1).bit_length()) - self.head_dim
        inside = slots + 1 < len(pool)
        following = np.roll(data, -1, axis=0)[inside, 0, :spill]
        pool[slots[inside] + 1, 0, :spill] = following.astype(pool.dtype)
        super().store(pool, slots, data)


@fault(
    "a decode write of more than 32 rows stores its tile padding over the first rows",
    "tt-metal 52671",
    assumed=True,
)
class TilePaddingWritten(Decode):
    def store(self, pool, slots, data):
        super().store(pool, slots, data)
        if len(slots) > 32:
            pool[slots[: -len(slots) % 32]] = 0
