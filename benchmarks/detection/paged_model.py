"""A correct paged attention kernel in NumPy, in small steps that a fault can override.

Axes: N query heads, K key heads, H head dim, n queries and m loaded keys of one sequence.
A slot is an index into the pages flattened to [pages * page size, K, H].
"""

from typing import NamedTuple

import numpy as np


class Sequence(NamedTuple):
    index: int
    start: int  # Its first query row.
    queries: int
    length: int

    @property
    def rows(self):
        return slice(self.start, self.start + self.queries)

    @property
    def cached(self):
        return self.length - self.queries

    @property
    def positions(self):
        return np.arange(self.cached, self.length)


def flat(pages):
    return pages.reshape(-1, *pages.shape[2:])


def _floats(array):
    return None if array is None else np.asarray(array, np.float32)


class Kernel:
    """One call. The attributes are its arguments and sizes; the methods are its steps."""

    def __init__(self, query, key_pages, value_pages, table, starts, lengths, options):
        self.query = np.asarray(query)
        self.key_pages, self.value_pages = np.asarray(key_pages), np.asarray(value_pages)
        self.table = np.asarray(table, np.int64)
        self.starts = np.asarray(starts, np.int64)
        self.lengths = np.asarray(lengths, np.int64)
        _, self.heads, self.head_dim = self.query.shape
        _, self.page_size, self.key_heads, _ = self.key_pages.shape
        self.group = self.heads // self.key_heads
        self.counts = np.diff(self.starts)
        self.decode = self.counts.max(initial=0) <= 1
        scale = options["scale"]
        self.scale = np.float32(self.head_dim**-0.5 if scale is None else scale)
        self.window = options["local_window_size"]
        self.softcap = _floats(options["logit_softcap"])
        self.sinks = _floats(options["sinks"])
        self.return_residual = options["return_residual"]
        self.key_scale = _floats(options["key_scale"])
        self.value_scale = _floats(options["value_scale"])
        self.new_key, self.new_value = _floats(options["new_key"]), _floats(options["new_value"])
        self.quantized = self.key_scale is not None
        self.fp8 = self.quantized and self.key_pages.dtype != np.int8

    def applies(self):
        """Whether the call takes this class's steps, and not the correct ones."""
        return True

    def sequences(self):
        return [
            Sequence(int(b), int(self.starts[b]), int(self.counts[b]), int(self.lengths[b]))
            for b in np.flatnonzero(self.counts)
        ]

    def page_slots(self, s, entries, offsets):
        entries = np.clip(entries, 0, self.table.shape[1] - 1)
        return self.table[s.index, entries] * self.page_size + offsets

    def slots(self, s, j):
        return self.page_slots(s, j // self.page_size, j % self.page_size)

    def scales(self, scale, slots):
        """The scales of these slots, to broadcast against [m, K, H]."""
        return (flat(scale)[slots] if scale.ndim == 3 else scale)[..., None]

    # The write.

    def destinations(self):
        """The rows to write and the slot of each."""
        slots = [self.slots(s, s.positions) for s in self.sequences()]
        return np.arange(self.starts[-1]), np.concatenate([np.zeros(0, np.int64), *slots])

    def quantize(self, new, scales):
        if self.fp8:
            return np.clip(new / scales, -448, 448)
        return np.clip(np.rint(new / scales), -128, 127)

    def store(self, pool, slots, data):
        pool[slots] = data.astype(pool.dtype)

    def write(self, pages, new, scale):
        rows, slots = self.destinations()
        data = new[rows] if scale is None else self.quantize(new[rows], self.scales(scale, slots))
        pages = pages.copy()
        self.store(flat(pages), slots, data)
        return pages

    # The read.

    def first_key(self, s):
        return 0 if self.window is None else max(s.cached - self.window, 0)

    def span(self, s):
        """The positions to load: those that some query sees."""
        return np.arange(self.first_key(s), s.length)

    def key_slots(self, s, j):
        return self.read_slots(s, j)

    def value_slots(self, s, j):
        return self.read_slots(s, j)

    def read_slots(self, s, j):
        return self.slots(s, j)

    def load(self, pages, scale, slots):
        data = flat(pages)[slots].astype(np.float32)
        return data if scale is None else data * self.scales(scale, slots)

    def keys(self, s, j):
        return self.load(self.key_pages, self.key_scale, self.key_slots(s, j))

    def values(self, s, j):
        return self.load(self.value_pages, self.value_scale, self.value_slots(s, j))

    def by_group(self, left, right):
        """[N, n, a] times [K, a, b] gives [N, n, b]."""
        n, a = left.shape[1:]
        product = left.reshape(self.key_heads, self.group * n, a) @ right
        return product.reshape(self.heads, n, right.shape[-1])

    # The attention.

    def products(self, s, j):
        query = self.query[s.rows].astype(np.float32).transpose(1, 0, 2)
        return self.by_group(query, self.keys(s, j).transpose(1, 2, 0))

    def cap(self, logits):
        return logits if self.softcap is None else self.softcap * np.tanh(logits / self.softcap)

    def visible(self, s, j):
        behind = s.positions[:, None] - j
        return (behind >= 0) if self.window is None else (behind >= 0) & (behind <= self.window)

    def mask(self, logits, visible):
        return np.where(visible, logits, np.float32(-np.inf))

    def sink_logits(self, s):
        """To broadcast against [N, n, 1]."""
        return np.float32(-np.inf) if self.sinks is None else self.sinks[:, None, None]

    def peak(self, logits, sink):
        return np.maximum(logits.max(-1, keepdims=True, initial=-np.inf), sink)

    def weights(self, shifted):
        return np.exp(shifted)

    def normalize(self, mixed, total):
        return mixed / total

    def attend(self, s):
        """The output [n, N, H] and the logsumexp [n, N] of one sequence."""
        j = self.span(s)
        logits = self.mask(self.cap(self.products(s, j) * self.scale), self.visible(s, j))
        sink = self.sink_logits(s)
        peak = self.peak(logits, sink)
        weights = self.weights(logits - peak)
        total = weights.sum(-1, keepdims=True) + np.exp(sink - peak)
        mixed = self.by_group(weights, self.values(s, j).transpose(1, 0, 2))
        return self.normalize(mixed, total).transpose(1, 0, 2), (peak + np.log(total))[..., 0].T

    def attend_all(self):
        output = np.zeros(self.query.shape, np.float32)
        residual = np.zeros(self.query.shape[:2], np.float32)
        for s in self.sequences():
            output[s.rows], residual[s.rows] = self.attend(s)
        return output, residual

    def returned_pages(self):
        return self.key_pages, self.value_pages

    def run(self):
        self.old_pages = self.key_pages, self.value_pages
        if self.new_key is not None:
            self.key_pages = self.write(self.key_pages, self.new_key, self.key_scale)
            self.value_pages = self.write(self.value_pages, self.new_value, self.value_scale)
        output, residual = self.attend_all()
        results = [output.astype(self.query.dtype)]
        if self.return_residual:
            results.append(residual)
        if self.new_key is not None:
            results.extend(self.returned_pages())
        return results[0] if len(results) == 1 else tuple(results)


def as_function(kernel):
    def paged_attention(
        query,
        key_pages,
        value_pages,
        page_table,
        query_starts,
        key_lengths,
        *,
        scale=None,
        local_window_size=None,
        logit_softcap=None,
        sinks=None,
        return_residual=False,
        key_scale=None,
        value_scale=None,
        new_key=None,
        new_value=None,
    ):
        options = dict(
            scale=scale,
            local_window_size=local_window_size,
            logit_softcap=logit_softcap,
            sinks=sinks,
            return_residual=return_residual,
            key_scale=key_scale,
            value_scale=value_scale,
            new_key=new_key,
            new_value=new_value,
        )
        arguments = query, key_pages, value_pages, page_table, query_starts, key_lengths, options
        call = kernel(*arguments)
        with np.errstate(all="ignore"):
            return (call if call.applies() else Kernel(*arguments)).run()

    return paged_attention


CORRECT = as_function(Kernel)
