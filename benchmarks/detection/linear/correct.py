"""Correct linear-attention kernels that round as production ones do, to measure false alarms.

They are written from the contract alone and share no code with the checker. Half-precision
arithmetic is emulated by rounding float32 arrays, which gives a tensor core's float32
accumulation on any CPU. With float64 inputs every step is float64, so the algebra can be checked
apart from the rounding.

Inside a kernel, arrays are [B, M, T, channels]. Beta has one channel, and so does a decay that is
given for each head.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]

LOG2_E = math.log2(math.e)
NORM_EPSILON = 1e-6


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _round(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Round to dtype and widen again. Autograd rounds the gradient too, as a real cast does."""
    return _widen(x.to(dtype))


def _inverse_norm(x: Tensor) -> Tensor:
    return (x.square().sum(-1, keepdim=True) + NORM_EPSILON).rsqrt()


def _running_sum(x: Tensor) -> Tensor:
    """Sum over tokens by a parallel scan, since the CPU's cumsum accumulates in float64."""
    step = 1
    while step < x.shape[-2]:
        x = x + torch.nn.functional.pad(x[..., :-step, :], (0, 0, step, 0))
        step *= 2
    return x


def _split(size: int, *arrays: Tensor | None) -> Iterator[tuple[Any, ...]]:
    """Cut arrays into chunks of tokens. The first must be present; an absent one stays None."""
    count = math.ceil(arrays[0].shape[-2] / size)
    return zip(*([None] * count if x is None else x.split(size, -2) for x in arrays), strict=True)


def _gaps(g: Tensor) -> Tensor:
    """Give the log decay from token j to token i as [..., i, j, channels], from its running sum.

    The future is masked before any exponential: its gaps are positive and would overflow.
    """
    size = g.shape[-2]
    future = torch.ones(size, size, dtype=torch.bool, device=g.device).triu(1).unsqueeze(-1)
    return (g.unsqueeze(-2) - g.unsqueeze(-3)).masked_fill(future, -math.inf)


def _scores(left: Tensor, right: Tensor, decay: Tensor) -> Tensor:
    """Give the dot product of each pair of tokens, weighted by the decay between them."""
    if decay.shape[-1] == 1:
        return (left @ right.mT) * decay[..., 0]
    return (left.unsqueeze(-2) * decay * right.unsqueeze(-3)).sum(-1)


def _solve(lower: Tensor, right: Tensor) -> Tensor:
    """Solve (I + L) x = right, where L is the part of lower below its diagonal."""
    return torch.linalg.solve_triangular(lower.tril(-1), right, upper=False, unitriangular=True)


def _invert(lower: Tensor) -> Tensor:
    return _solve(lower, torch.eye(lower.shape[-1]).to(lower).expand_as(lower))


class _NormalizeHalf(torch.autograd.Function):
    """A normalisation pass that stores its result rounded, and differentiates from that."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        inverse_norm = _inverse_norm(_widen(x))
        unit = (x * inverse_norm).to(x.dtype)
        ctx.save_for_backward(unit, inverse_norm)
        return unit

    @staticmethod
    def backward(ctx: Any, d_unit: Tensor) -> Tensor:
        unit, inverse_norm = ctx.saved_tensors
        y, dy = _widen(unit), _widen(d_unit)
        return ((dy - y * (y * dy).sum(-1, keepdim=True)) * inverse_norm).to(unit.dtype)


class _HalfChunk:
    """One chunk, rounded where flash-linear-attention's Triton kernels round.

    A decay for each head follows the gated delta rule's kernels, which apply it to a matmul's
    result where they can. One for each channel follows KDA's, which must put it on an operand.
    """

    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None, scale: float
    ) -> None:
        self.round = r = partial(_round, dtype=v.dtype)
        q, k, v = _widen(q), _widen(k), _widen(v)
        self.q, self.k, self.v, self.scale = q, k, v, scale
        self.beta = None if beta is None else _widen(beta)
        self.per_head = g.shape[-1] == 1

        g = _running_sum(g) * LOG2_E
        self.from_start = g.exp2()
        self.to_end = (g[..., -1:, :] - g).exp2()
        self.across = self.from_start[..., -1:, :].mT
        self.decay = _gaps(g).exp2()
        self.scores = _scores(q, k, self.decay)
        if self.beta is not None:
            self.inverse = r(_invert(_scores(k, k, self.decay) * self.beta))
            self.k_in, self.v_in = k * self.beta * self.from_start, r(v * self.beta)
            self.w, self.u = r(self.inverse @ r(self.k_in)), r(self.inverse @ self.v_in)

    def _new_values(self, h: Tensor) -> Tensor:
        return self.v if self.beta is None else self.u - self.w @ h

    def _scores_backward(self, d_scores: Tensor, left: Tensor) -> Pair:
        """Give the gradients of left and of the keys from that of their decayed scores."""
        if self.per_head:
            d_plain = self.round(d_scores * self.decay[..., 0])
            return d_plain @ self.k, d_plain.mT @ left
        d_terms = d_scores.unsqueeze(-1) * self.decay
        return (d_terms * self.k.unsqueeze(-3)).sum(-2), (d_terms * left.unsqueeze(-2)).sum(-3)

    def forward(self, state: Tensor) -> Pair:
        r, q, k, scale = self.round, self.q, self.k, self.scale
        h = r(state)
        new = self._new_values(h)
        if self.per_head:
            output = (q @ h) * self.from_start * scale + (r(self.scores) @ r(new)) * scale
            written = k.mT @ r(new * self.to_end)
        else:
            output = (r(q * self.from_start) @ h) * scale + r(self.scores * scale) @ r(new)
            written = r(k * self.to_end).mT @ r(new)
        return output, state * self.across + written

    def backward(self, h: Tensor, do: Tensor, d_state: Tensor) -> tuple[tuple[Any, ...], Tensor]:
        """Give the gradients of (q, k, v, g, beta), and of the state h that entered the chunk."""
        r, q, k, beta, scale = self.round, self.q, self.k, self.beta, self.scale
        new, dh = r(self._new_values(h)), r(d_state)
        d_written = (k @ dh) * self.to_end if self.per_head else r(k * self.to_end) @ dh
        dv = d_new = r(r(r(self.scores * scale).mT @ do) + d_written)
        d_state = d_state * self.across + (r(q * self.from_start).mT @ do) * scale

        dq = (do @ h.mT) * self.from_start * scale
        dk = (new @ dh.mT) * self.to_end
        # The chunk's whole decay scales both the old state and everything written to the new one.
        dg_last = ((h * dh).sum(-1, keepdim=True) * self.across).mT + (k * dk).sum(-2, keepdim=True)
        dq_local, dk_local = self._scores_backward((do @ new.mT) * scale, q)
        dq, dk = dq + dq_local, dk + dk_local
        dg = q * dq - k * dk
        dg[..., -1:, :] += dg_last

        d_beta = None
        if beta is not None:
            d_state = d_state - self.w.mT @ d_new
            dw, inverse_t = -r(d_new @ h.mT), self.inverse.mT
            dk_in, dv_in = inverse_t @ dw, inverse_t @ d_new
            d_inverse = (dw @ r(self.k_in).mT + d_new @ self.v_in.mT).tril(-1)
            d_lower = -(inverse_t @ r(r(d_inverse) @ inverse_t)).tril(-1)
            left = r(k * beta) if self.per_head else k * beta
            d_left, d_right = self._scores_backward(d_lower, left)
            dk_from_w = dk_in * self.from_start
            if self.per_head:
                # These three parts pass through memory separately, in the input dtype.
                dk = r(dk) + r(r(dk_from_w * beta) + d_left * beta + d_right)
            else:
                dk = dk + (dk_from_w + d_left) * beta + d_right
            dv = dv_in * beta
            d_beta = (dv_in * self.v).sum(-1, keepdim=True)
            d_beta = d_beta + ((dk_from_w + d_left) * k).sum(-1, keepdim=True)
            dg = dg + self.k_in * dk_in + left * d_left - k * d_right

        if self.per_head:
            dg = dg.sum(-1, keepdim=True)
        return (dq, dk, dv, _running_sum(dg.flip(-2)).flip(-2), d_beta), d_state


class _ChunkedHalf(torch.autograd.Function):
    """Chunks of 64. Only each chunk's rounded state is kept; the backward recomputes the rest."""

    SIZE = 64

    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        g: Tensor,
        beta: Tensor | None,
        state: Tensor,
        scale: float,
    ) -> Pair:
        outputs, states = [], []
        for chunk in _split(_ChunkedHalf.SIZE, q, k, v, g, beta):
            states.append(state.to(v.dtype))
            output, state = _HalfChunk(*chunk, scale).forward(state)
            outputs.append(output)
        ctx.save_for_backward(q, k, v, g, beta, torch.stack(states))
        ctx.scale = scale
        return torch.cat(outputs, -2).to(v.dtype), state

    @staticmethod
    def backward(ctx: Any, d_output: Tensor, d_state: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, states = ctx.saved_tensors
        chunks = zip(_split(_ChunkedHalf.SIZE, *inputs, _widen(d_output)), states, strict=True)
        pieces = []
        for (*chunk, do), h in reversed(list(chunks)):
            piece, d_state = _HalfChunk(*chunk, ctx.scale).backward(_widen(h), do, d_state)
            pieces.append(piece)
        gradients = [
            None if x is None else torch.cat([piece[i] for piece in pieces[::-1]], -2).to(x.dtype)
            for i, x in enumerate(inputs)
        ]
        return *gradients, d_state, None


def _chunked_128(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None, state: Tensor, scale: float
) -> Pair:
    """Chunks of 128 wholly in float32, like the torch paths of Mamba-2 and transformers."""
    outputs = []
    wide_beta = None if beta is None else _widen(beta)
    for qc, kc, new, gc, bc in _split(128, q * scale, k, _widen(v), g, wide_beta):
        gc = gc.cumsum(-2)
        last, from_start, decay = gc[..., -1:, :], gc.exp(), _gaps(gc).exp()
        if bc is not None:
            lower = _scores(kc * bc, kc, decay)
            new = _solve(lower, new * bc) - _solve(lower, kc * bc * from_start) @ state
        outputs.append((qc * from_start) @ state + _scores(qc, kc, decay) @ new)
        state = state * last.exp().mT + (kc * (last - gc).exp()).mT @ new
    return torch.cat(outputs, -2), state


def _recurrent(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None, state: Tensor, scale: float
) -> Pair:
    """A token at a time in float32, with products and sums for matmuls, like a decode kernel."""
    columns = [x.unsqueeze(-1).unbind(2) for x in (q * scale, k, (g * LOG2_E).exp2())]
    values = _widen(v).unsqueeze(-2).unbind(2)
    betas = [None] * len(values) if beta is None else _widen(beta).unsqueeze(-1).unbind(2)
    outputs = []
    for qt, kt, decay, new, bt in zip(*columns, values, betas, strict=True):
        state = state * decay
        if bt is not None:
            new = bt * (new - (state * kt).sum(-2, keepdim=True))
        state = torch.addcmul(state, kt, new)
        outputs.append((state * qt).sum(-2))
    return torch.stack(outputs, -2), state


def _chunked_16_autocast(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None, state: Tensor, scale: float
) -> Pair:
    """Chunks of 16, with each matmul's operands, result and gradients in the input dtype."""
    r = partial(_round, dtype=v.dtype)

    def matmul(a: Tensor, b: Tensor) -> Tensor:
        return r(r(a) @ r(b))

    def scores(left: Tensor, right: Tensor, decay: Tensor) -> Tensor:
        if decay.shape[-1] == 1:
            return matmul(left, right.mT) * decay[..., 0]
        # Splitting the decay between the operands overflows at -100 a token, even in 16 tokens.
        return matmul(right.unsqueeze(-3) * decay, left.unsqueeze(-1))[..., 0]

    outputs = []
    wide_beta = None if beta is None else _widen(beta)
    for qc, kc, new, gc, bc in _split(16, q * scale, k, _widen(v), g, wide_beta):
        gc = _running_sum(gc)
        last, from_start, decay = gc[..., -1:, :], gc.exp(), _gaps(gc).exp()
        if bc is not None:
            inverse = _invert(scores(kc * bc, kc, decay))
            w = matmul(inverse, kc * bc * from_start)
            new = r(matmul(inverse, new * bc) - matmul(w, state))
        outputs.append(matmul(qc * from_start, state) + matmul(scores(qc, kc, decay), new))
        state = state * last.exp().mT + matmul((kc * (last - gc).exp()).mT, new)
    return torch.cat(outputs, -2), state


def _prepare_half(x: Tensor, normalize: bool) -> Tensor:
    return _NormalizeHalf.apply(x) if normalize else x


def _prepare_wide(x: Tensor, normalize: bool) -> Tensor:
    x = _widen(x)
    return x * _inverse_norm(x) if normalize else x


def _kernel(
    run: Callable[..., Pair], prepare: Callable[[Tensor, bool], Tensor]
) -> Callable[..., Pair]:
    """Give the contract's signature to run, which takes whole sequences with ungrouped heads."""

    def linear_attention(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        log_decay: Tensor | None = None,
        beta: Tensor | None = None,
        scale: float | None = None,
        initial_state: Tensor | None = None,
        normalize_qk: bool = False,
        starts: Tensor | None = None,
    ) -> Pair:
        batch, length, key_heads, key_size = query.shape
        heads, value_size = value.shape[2:]
        wide = torch.promote_types(value.dtype, torch.float32)
        if scale is None:
            scale = key_size**-0.5
        if log_decay is None:
            log_decay = value.new_zeros(batch, length, heads, dtype=wide)
        if initial_state is None:
            count = batch if starts is None else len(starts) - 1
            initial_state = value.new_zeros(count, heads, key_size, value_size, dtype=wide)

        # Expanding makes the backward one sum over the group, rounded once.
        q, k = (
            prepare(x, normalize_qk).unsqueeze(3).expand(-1, -1, -1, heads // key_heads, -1)
            for x in (query, key)
        )
        arrays = [
            None if x is None else x.reshape(batch, length, heads, -1).transpose(1, 2)
            for x in (q, k, value, log_decay.to(wide), beta)
        ]
        bounds = [0, length] if starts is None else starts.tolist()
        states = initial_state.to(wide).split(batch)
        outputs, finals = [], []
        for (start, end), state in zip(pairwise(bounds), states, strict=True):
            if end > start:
                sequence = [None if x is None else x[:, :, start:end] for x in arrays]
                output, state = run(*sequence, state, scale)
                outputs.append(output.transpose(1, 2))
            finals.append(state)
        return torch.cat(outputs, 1).to(value.dtype).contiguous(), torch.cat(finals)

    return linear_attention


KERNELS: dict[str, Callable[..., Pair]] = {
    "chunked-half": _kernel(_ChunkedHalf.apply, _prepare_half),
    "chunked-128": _kernel(_chunked_128, _prepare_wide),
    "recurrent": _kernel(_recurrent, _prepare_wide),
    "chunked-16-autocast": _kernel(_chunked_16_autocast, _prepare_wide),
}
