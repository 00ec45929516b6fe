"""Correct NumPy attention, cut into steps that a fault can override one at a time.

Dense, paged and latent calls all reduce to the same work on one sequence.
"""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

LATENT_VALUE_SIZE = 512
# Bounds the memory that a long prefill takes.
LOGITS_PER_BLOCK = 2**22


@dataclass(frozen=True)
class Sequence:
    """One sequence of a call. `call` holds all the call's arguments by name."""

    call: SimpleNamespace
    index: int
    query: np.ndarray  # [count, N, H]
    length: int
    positions: np.ndarray  # [count]
    window: tuple[int, int] | None
    key_heads: int
    value_size: int
    tree: np.ndarray | None = None  # [count, count]
    indices: np.ndarray | None = None  # [count, I]
    sinks: np.ndarray | None = None  # [N]

    @property
    def count(self):
        return self.query.shape[0]

    @property
    def heads(self):
        return self.query.shape[1]

    @property
    def group(self):
        return self.heads // self.key_heads

    @property
    def prefix(self):
        return self.length - self.count


def weighted_sum(weights, values, seen):
    """[n, N, S] weights of [S, K, V] values; a NaN reaches only the rows that see it."""
    count, heads, length = weights.shape
    key_heads = values.shape[1]
    finite = np.isfinite(values)
    if not finite.all():
        spoilt = np.broadcast_to(seen[:, None], weights.shape).astype(np.float32)
        spoilt = weighted_sum(spoilt, (~finite).astype(np.float32), seen) > 0
        return np.where(spoilt, np.nan, weighted_sum(weights, np.where(finite, values, 0), seen))
    grouped = weights.reshape(count, key_heads, -1, length).swapaxes(0, 1)
    output = grouped.reshape(key_heads, -1, length) @ values.swapaxes(0, 1)
    output = output.reshape(key_heads, count, heads // key_heads, -1)
    return output.swapaxes(0, 1).reshape(count, heads, -1)


def with_extra_key(state, logit, value=0.0):
    """Give each row of (output, residual) one more key. A logit of -inf adds nothing."""
    output, residual = state
    total = np.logaddexp(residual.astype(np.float64), logit)
    shift = np.where(np.isneginf(total), 0, total)
    old, new = np.exp(residual - shift)[..., None], np.exp(logit - shift)[..., None]
    return old * output + np.where(new == 0, 0, new * value), total


class Kernel:
    """The steps that dense and paged attention share."""

    def applies(self, s):
        """Whether this kernel serves the sequence. The correct one serves the others."""
        return True

    def load(self, s, columns):
        """Keys [S, K, H] and values [S, K, V] at these positions, in float32."""
        raise NotImplementedError

    def visible(self, s):
        """Which keys each query sees: bool [count, length]."""
        keys, positions = np.arange(s.length), s.positions[:, None]
        seen = np.ones((s.count, s.length), bool)
        if s.call.is_causal:
            seen &= keys <= positions
        if s.window is not None:
            seen &= (keys >= positions - s.window[0]) & (keys <= positions + s.window[1])
        if s.call.attention_chunk is not None:
            seen &= keys // s.call.attention_chunk == positions // s.call.attention_chunk
        if s.tree is not None:
            seen[:, s.prefix :] &= s.tree
        if s.indices is not None:
            # The spare last column takes the writes of -1.
            chosen = np.zeros((s.count, s.length + 1), bool)
            np.put_along_axis(chosen, np.minimum(s.indices, s.length), True, axis=1)
            seen &= chosen[:, :-1]
        return seen

    def logits(self, s, query, keys):
        """Scaled and capped products: [n, N, S]."""
        count, heads, size = query.shape
        grouped = query.astype(np.float32).reshape(count, s.key_heads, -1, size).swapaxes(0, 1)
        logits = grouped.reshape(s.key_heads, -1, size) @ keys.transpose(1, 2, 0)
        logits = logits.reshape(s.key_heads, count, s.group, -1).swapaxes(0, 1)
        scale = size**-0.5 if s.call.scale is None else s.call.scale
        logits = logits.reshape(count, heads, -1) * np.float32(scale)
        if s.call.logit_softcap is not None:
            cap = np.float32(s.call.logit_softcap)
            logits = cap * np.tanh(logits / cap)
        return logits

    def bias(self, s, positions, columns):
        """ALiBi: [n, N, S]."""
        distance = np.abs(positions[:, None, None] - columns).astype(np.float32)
        return -s.call.alibi_slopes[:, None] * distance

    def attend(self, s):
        """Output [count, N, V] and residual [count, N]."""
        output = np.zeros((s.count, s.heads, s.value_size), np.float32)
        # A float32 residual near 1e5 is too coarse to weigh a sink against.
        residual = np.full((s.count, s.heads), -np.inf, np.float64)
        visible = self.visible(s)
        # What no query sees is never loaded: its page may be gone.
        columns = np.flatnonzero(visible.any(axis=0))
        keys, values = self.load(s, columns)
        step = max(1, LOGITS_PER_BLOCK // max(1, s.heads * len(columns)))
        for start in range(0, s.count, step):
            rows = slice(start, start + step)
            seen = visible[rows][:, columns]
            used = np.flatnonzero(seen.any(axis=0))
            if not len(used):
                continue
            span = slice(used[0], used[-1] + 1)
            seen = seen[:, span]
            logits = self.logits(s, s.query[rows], keys[span])
            if s.call.alibi_slopes is not None:
                logits += self.bias(s, s.positions[rows], columns[span])
            logits = np.where(seen[:, None], logits, -np.inf)
            peak = logits.max(axis=-1, keepdims=True)
            peak[np.isneginf(peak)] = 0
            weights = np.exp(logits - peak)
            total = weights.sum(axis=-1, keepdims=True)
            output[rows] = weighted_sum(weights, values[span], seen) / np.maximum(total, 1)
            residual[rows] = (peak + np.log(total, dtype=np.float64))[..., 0]
        if s.sinks is not None:
            return with_extra_key((output, residual), s.sinks.astype(np.float64))
        return output, residual


class Dense(Kernel):
    def load(self, s, columns):
        return tuple(x[s.index, columns].astype(np.float32) for x in (s.call.key, s.call.value))


class Paged(Kernel):
    def address(self, s, columns):
        """Page and slot of each position."""
        size = s.call.key_pages.shape[1]
        return s.call.page_table[s.index, columns // size], columns % size

    def read(self, s, pages, slots):
        """Dequantised keys and values at these addresses."""

        def dequantise(cache, scale):
            stored = cache[pages, slots].astype(np.float32)
            if scale is None:
                return stored
            return stored * np.asarray(scale, np.float32).reshape(-1, 1)

        keys = dequantise(s.call.key_pages, s.call.key_scale)
        if s.call.value_pages is None:
            return keys, keys[..., :LATENT_VALUE_SIZE]
        return keys, dequantise(s.call.value_pages, s.call.value_scale)

    def load(self, s, columns):
        return self.read(s, *self.address(s, columns))


def dense_function(kernel):
    """The dense contract, served by `kernel` wherever it applies."""

    def attention(
        query,
        key,
        value,
        *,
        scale=None,
        is_causal=False,
        local_window_size=None,
        causal_alignment="top-left",
        key_value_seq_lengths=None,
        logit_softcap=None,
        return_residual=False,
        alibi_slopes=None,
        attention_chunk=None,
    ):
        call = SimpleNamespace(**locals())
        batch, count, heads, _ = query.shape
        window = local_window_size
        if window is not None and np.ndim(window) == 0:
            window = (window, window)
        output = np.zeros((batch, count, heads, value.shape[-1]), query.dtype)
        residual = np.zeros((batch, count, heads), np.float32)
        for b in range(batch):
            length = key.shape[1] if key_value_seq_lengths is None else key_value_seq_lengths[b]
            first = length - count if causal_alignment == "bottom-right" else 0
            s = Sequence(
                call=call,
                index=b,
                query=query[b],
                length=int(length),
                positions=first + np.arange(count),
                window=window,
                key_heads=key.shape[2],
                value_size=value.shape[-1],
            )
            with np.errstate(all="ignore"):
                output[b], residual[b] = (kernel if kernel.applies(s) else Dense()).attend(s)
        return (output, residual) if return_residual else output

    return attention


def paged_function(kernel):
    """The paged and latent contracts, served by `kernel` wherever it applies."""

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
        alibi_slopes=None,
        attention_chunk=None,
        is_causal=True,
        tree_mask=None,
        key_indices=None,
    ):
        call = SimpleNamespace(**locals())
        value_size = LATENT_VALUE_SIZE if value_pages is None else value_pages.shape[-1]
        output = np.zeros((*query.shape[:2], value_size), query.dtype)
        residual = np.zeros(query.shape[:2], np.float32)
        for b, length in enumerate(map(int, key_lengths)):
            rows = slice(int(query_starts[b]), int(query_starts[b + 1]))
            count = rows.stop - rows.start
            if count == 0:
                continue
            s = Sequence(
                call=call,
                index=b,
                query=query[rows],
                length=length,
                positions=np.arange(length - count, length),
                window=None if local_window_size is None else (local_window_size, 0),
                key_heads=key_pages.shape[2],
                value_size=value_size,
                tree=None if tree_mask is None else tree_mask[rows, :count],
                indices=None if key_indices is None else key_indices[rows],
                sinks=sinks,
            )
            with np.errstate(all="ignore"):
                output[rows], residual[rows] = (kernel if kernel.applies(s) else Paged()).attend(s)
        return (output, residual) if return_residual else output

    return paged_attention
