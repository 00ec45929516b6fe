"""Packed attention in JAX, and model-written faults of it after public bug reports and fixes.

They were written without sight of the suite. `assumed` marks a fault whose mechanism, tile size
or trigger the report leaves open. Axes: N query heads, Q query rows, R key rows, H head dim.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

NO_KEY = -1e30  # The logsumexp of a row with neither a key nor a sink.


class Options(NamedTuple):
    max_query_length: int
    max_key_value_length: int
    is_causal: bool
    window: tuple | None
    bottom_right: bool
    dtype: object


class Rows:
    """For each row: whether a sequence owns it, which one, and its position there."""

    def __init__(self, starts, size):
        self.row = jnp.arange(size)
        self.starts, self.lengths = starts, jnp.diff(starts)
        self.real = self.row < starts[-1]
        self.sequence = jnp.minimum((self.row[:, None] >= starts[1:]).sum(1), len(starts) - 2)
        self.position = self.row - starts[self.sequence]

    def clean(self, array):
        real = self.real.reshape(-1, *[1] * (array.ndim - 1))
        return jnp.where(real, array, 0)


def contract(spec, left, right):
    return jnp.einsum(spec, left, right, precision="highest")


class Kernel:
    """One call in float32, in steps that a fault can override. JAX derives the gradients."""

    def __init__(self, options, query, key, value, sinks, scale, softcap, starts, key_starts):
        self.options, self.sinks, self.scale, self.softcap = options, sinks, scale, softcap
        self.q, self.k = Rows(starts, len(query)), Rows(key_starts, len(key))
        self.head_dim, self.group = query.shape[2], query.shape[1] // key.shape[1]
        self.query = self.q.clean(query)
        self.key = jnp.repeat(self.k.clean(key), self.group, axis=1)
        self.value = jnp.repeat(self.k.clean(value), self.group, axis=1)
        self.query_length = self.q.lengths[self.q.sequence]  # Both are per query row.
        self.key_length = self.k.lengths[self.q.sequence]

    @classmethod
    def call(cls, options, *arrays):
        return cls(options, *arrays).forward()

    def offset(self):
        return self.key_length - self.query_length if self.options.bottom_right else 0

    def ahead(self):
        """How far each key stands after each query, [Q, R]."""
        return self.k.position - (self.q.position + self.offset())[:, None]

    def same_sequence(self):
        same = self.q.sequence[:, None] == self.k.sequence
        return same & self.q.real[:, None] & self.k.real

    def causal(self):
        return self.ahead() <= 0 if self.options.is_causal else True

    def in_window(self):
        if self.options.window is None:
            return True
        left, right = self.options.window
        return (self.ahead() >= -left) & (self.ahead() <= right)

    def visible(self):
        return self.same_sequence() & self.causal() & self.in_window()

    def logits(self):
        logits = contract("qnh,rnh->nqr", self.query, self.key) * self.scale
        return logits if self.softcap is None else self.softcap * jnp.tanh(logits / self.softcap)

    def forward(self):
        logits = jnp.where(self.visible(), self.logits(), -jnp.inf)
        sink = -jnp.inf if self.sinks is None else self.sinks[:, None]
        peak = jax.lax.stop_gradient(jnp.maximum(logits.max(-1, initial=-jnp.inf), sink))
        empty = peak == -jnp.inf
        peak = jnp.where(empty, 0, peak)
        weights = jnp.exp(logits - peak[..., None])
        total = jnp.where(empty, 1, weights.sum(-1) + jnp.exp(sink - peak))
        output = contract("nqr,rnh->qnh", weights / total[..., None], self.value)
        residual = jnp.where(empty, NO_KEY, peak + jnp.log(total))
        return self.q.clean(output), self.q.clean(residual.T)


class Backward(Kernel):
    """The same with a backward pass that recomputes the weights from the logsumexp."""

    @classmethod
    def call(cls, options, *arrays):
        @jax.custom_vjp
        def attend(*arrays):
            return cls(options, *arrays).forward()

        def forward(*arrays):
            results = attend(*arrays)
            return results, (arrays, results)

        def backward(saved, cotangents):
            arrays, results = saved
            return *cls(options, *arrays).backward(*results, *cotangents), None, None, None, None

        attend.defvjp(forward, backward)
        return attend(*arrays)

    def visible_backward(self):
        return self.visible()

    def delta(self, output, d_output, d_residual):
        return (output * d_output).sum(-1) - d_residual

    def cap_slope(self, logits):
        return 1 if self.softcap is None else 1 - (logits / self.softcap) ** 2

    def sink_gradient(self, residual, delta):
        return -self.q.clean(jnp.exp(self.sinks - residual) * delta).sum(0)

    def sum_groups(self, gradient):
        rows, heads, head_dim = gradient.shape
        return gradient.reshape(rows, heads // self.group, self.group, head_dim).sum(2)

    def backward(self, output, residual, d_output, d_residual):
        d_output, d_residual = self.q.clean(d_output), self.q.clean(d_residual)
        logits = self.logits()
        seen = self.visible_backward() & (residual.T[..., None] > NO_KEY)
        weights = jnp.where(seen, jnp.exp(logits - residual.T[..., None]), 0)
        delta = self.delta(output, d_output, d_residual)
        d_logits = weights * (contract("qnh,rnh->nqr", d_output, self.value) - delta.T[..., None])
        d_products = d_logits * self.cap_slope(logits) * self.scale
        return (
            contract("nqr,rnh->qnh", d_products, self.key),
            self.sum_groups(contract("nqr,qnh->rnh", d_products, self.query)),
            self.sum_groups(contract("nqr,qnh->rnh", weights, d_output)),
            None if self.sinks is None else self.sink_gradient(residual, delta),
        )


def as_function(kernel):
    def attention(
        query,
        key,
        value,
        query_starts,
        key_value_starts,
        *,
        max_query_length,
        max_key_value_length,
        scale=None,
        is_causal=False,
        local_window_size=None,
        causal_alignment="top-left",
        logit_softcap=None,
        sinks=None,
        return_residual=False,
    ):
        window = local_window_size
        if window is not None and not isinstance(window, tuple | list):
            window = window, window
        if scale is None:
            scale = query.shape[-1] ** -0.5
        bottom_right = causal_alignment == "bottom-right"
        options = Options(
            max_query_length, max_key_value_length, is_causal, window, bottom_right, query.dtype
        )
        floats = [
            None if array is None else jnp.asarray(array, jnp.float32)
            for array in (query, key, value, sinks, scale, logit_softcap)
        ]
        starts = jnp.asarray(query_starts), jnp.asarray(key_value_starts)
        output, residual = kernel.call(options, *floats, *starts)
        output = output.astype(query.dtype)
        return (output, residual) if return_residual else output

    return attention


CORRECT = as_function(Kernel)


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


# The forward pass.


@fault("the bottom-right diagonal comes from the two max lengths", "rocm-libraries 10999")
class OffsetFromMaxLengths(Kernel):
    def offset(self):
        if self.options.is_causal and self.options.bottom_right:
            return self.options.max_key_value_length - self.options.max_query_length
        return super().offset()


@fault("is_causal is ignored", "candle 3606")
class CausalIgnored(Kernel):
    def causal(self):
        return True


@fault("positions count from the first row of the pack", "TransformerEngine 2523", assumed=True)
class PositionsAcrossPack(Kernel):
    def ahead(self):
        return self.k.row - (self.q.row + self.offset())[:, None]


@fault(
    "the bottom-right causal loop over 64-key tiles is offset by the query length",
    "tilelang 1530",
    assumed=True,
)
class CausalLoopBound(Kernel):
    def causal(self):
        if not (self.options.is_causal and self.options.bottom_right):
            return super().causal()
        tiles = self.q.position // 64 + 1 + (self.query_length + 63) // 64
        return super().causal() & (self.k.position < 64 * tiles[:, None])


@fault("the residual is a base-2 logarithm", "tokenspeed 571")
class ResidualInBase2(Kernel):
    def forward(self):
        output, residual = super().forward()
        return output, residual / jnp.log(jnp.float32(2))


@fault("at head dim 256 a sequence without keys gives NaN", "flash-attention 2568")
class NoKeysGiveNaN(Kernel):
    def forward(self):
        output, residual = super().forward()
        if self.head_dim == 256 and self.sinks is None:
            keyless = self.q.real & (self.key_length == 0)
            output = jnp.where(keyless[:, None, None], jnp.nan, output)
        return output, residual


# The backward pass alone.


@fault("key and value gradients are NaN in a sequence without queries", "flash-attention 2421")
class NoQueriesGiveNaN(Backward):
    def sum_groups(self, gradient):
        unasked = self.k.real & (self.q.lengths[self.k.sequence] == 0)
        return jnp.where(unasked[:, None, None], jnp.nan, super().sum_groups(gradient))


@fault("the backward pass ignores the window", "aiter 3158")
class BackwardWindowIgnored(Backward):
    def visible_backward(self):
        return self.same_sequence() & self.causal()


@fault("the backward pass leaves out the slope of the cap", "flash-attention 2544", assumed=True)
class CapSlopeDropped(Backward):
    def cap_slope(self, logits):
        return 1


@fault(
    "the sink gradient indexes the logsumexp as if padded, unless the head dim is 64, 128 or 256",
    "TransformerEngine 3470",
    assumed=True,
)
class SinkGradientPaddedIndex(Backward):
    def sink_gradient(self, residual, delta):
        if self.head_dim not in (64, 128, 256):
            rows = self.q.sequence * self.options.max_query_length + self.q.position
            residual = jnp.take(residual, rows, axis=0, mode="clip")
        return super().sink_gradient(residual, delta)


@fault(
    "up to head dim 64 the backward row sums are stored by tiles of 128 and read by tiles of 64",
    "flash-attention 2337",
    assumed=True,
)
class ScratchTilesDiffer(Backward):
    def scratch_rows(self, tile):
        start = self.q.starts[self.q.sequence]
        return (start // tile + self.q.sequence) * tile + self.q.position

    def delta(self, output, d_output, d_residual):
        delta = super().delta(output, d_output, d_residual)
        if self.head_dim > 64:
            return delta
        scratch = jnp.zeros((len(delta) + 128 * len(self.q.starts), delta.shape[1]), delta.dtype)
        return self.q.clean(scratch.at[self.scratch_rows(128)].add(delta)[self.scratch_rows(64)])


@fault(
    "float16 causal query gradients are NaN past the last key when the logsumexp is below -11",
    "flash-attention 443",
    assumed=True,
)
class PaddingKeysOverflow(Backward):
    def backward(self, output, residual, d_output, d_residual):
        d_query, *others = super().backward(output, residual, d_output, d_residual)
        if self.options.is_causal and self.options.dtype == jnp.float16:
            # The zero keys that fill the last tile get the weight exp(0 - logsumexp).
            past = self.q.position + self.offset() >= self.key_length
            exposed = self.q.real & past & (self.key_length % 128 != 0)
            overflows = (residual > NO_KEY) & (jnp.exp(-residual) > 65504)
            d_query = jnp.where((exposed[:, None] & overflows)[..., None], jnp.nan, d_query)
        return d_query, *others
