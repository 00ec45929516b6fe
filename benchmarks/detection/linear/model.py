"""A correct chunked linear-attention kernel, in small steps that a fault can override.

Inside the kernel every array is float32 and laid out [batch, value head, token, channel].
A decay for each head, and beta, have a single channel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

CHUNK = 64
# Enough for a decoded token and a few speculated ones.
LONGEST_DECODE = 4

Result = tuple[Tensor, Tensor]


class Tokens(NamedTuple):
    """Consecutive tokens. The queries are already scaled, and g is the log of the decay."""

    q: Tensor
    k: Tensor
    v: Tensor
    g: Tensor
    beta: Tensor | None

    @property
    def length(self) -> int:
        return self.q.shape[2]

    def cut(self, begin: int, end: int) -> "Tokens":
        return Tokens(*(None if x is None else x[:, :, begin:end] for x in self))

    def split(self, size: int) -> list["Tokens"]:
        # One split has a cheaper backward pass than many slices.
        count = -(-self.length // size)
        columns = ([None] * count if x is None else x.split(size, 2) for x in self)
        return [Tokens(*row) for row in zip(*columns, strict=True)]


def causal(size: int, diagonal: int = 0) -> Tensor:
    """A mask [reader, writer, 1] that keeps the lower triangle."""
    return torch.ones(size, size, dtype=torch.bool).tril(diagonal)[..., None]


@dataclass
class Kernel:
    """One call of the kernel. The fields are what a real kernel would dispatch on."""

    dtype: torch.dtype
    decoding: bool
    channelwise: bool

    def normalize(self, x: Tensor) -> Tensor:
        """Bring x, still [batch, token, key head, channel], to unit length."""
        return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)

    def share_heads(self, x: Tensor, heads: int) -> Tensor:
        return x.repeat_interleave(heads // x.shape[1], 1)

    def load_gate(self, x: Tensor) -> Tensor:
        """Lay out the caller's log_decay or beta."""
        return (x if x.ndim == 4 else x[..., None]).float().transpose(1, 2)

    def entry_decay(self, g: Tensor) -> Tensor:
        """The decay from the start of the chunk through each token."""
        return g.cumsum(2).exp()

    def pair_decay(self, g: Tensor) -> Tensor:
        """The decay [..., reader, writer, channel] between tokens, zero above the diagonal."""
        # Each span has its own sum: a difference of running sums would lose a weak decay
        # that follows a strong one.
        size = g.shape[2]
        return (g[..., None, :] * causal(size, -1)).cumsum(2).exp() * causal(size)

    def scores(self, readers: Tensor, k: Tensor, pairs: Tensor) -> Tensor:
        if not self.channelwise:
            return readers @ k.mT * pairs[..., 0]
        return ((pairs * k[:, :, None]) @ readers[..., None])[..., 0]

    def solve(self, lower: Tensor, right: Tensor) -> Tensor:
        """Solve (I + lower) u = right by substitution, which forms no powers of lower."""
        return torch.linalg.solve_triangular(lower, right, upper=False, unitriangular=True)

    def read(self, readers: Tensor, state: Tensor) -> Tensor:
        return readers @ state

    def carry(self, state: Tensor, entry: Tensor) -> Tensor:
        """What is left of the incoming state at the end of the chunk."""
        return state * entry[:, :, -1, :, None]

    def chunk(self, x: Tokens, state: Tensor) -> Result:
        entry, pairs = self.entry_decay(x.g), self.pair_decay(x.g)
        u = x.v
        if x.beta is not None:
            lower = (x.beta * self.scores(x.k, x.k, pairs)).tril(-1)
            u = self.solve(lower, x.beta * (x.v - self.read(x.k * entry, state)))
        output = self.read(x.q * entry, state) + self.scores(x.q, x.k, pairs) @ u
        return output, self.carry(state, entry) + (x.k * pairs[:, :, -1]).mT @ u

    def step(self, x: Tokens, state: Tensor) -> Result:
        state = state * x.g.exp().mT
        u = x.v if x.beta is None else x.beta * (x.v - x.k @ state)
        state = state + x.k.mT @ u
        return x.q @ state, state

    def sequence(self, x: Tokens, state: Tensor) -> Result:
        if not x.length:
            return x.v, state
        advance, size = (self.step, 1) if self.decoding else (self.chunk, CHUNK)
        outputs = []
        for part in x.split(size):
            output, state = advance(part, state)
            outputs.append(output)
        return torch.cat(outputs, 2), state

    def member(self, x: Tokens, starts: list[int], index: int, states: Tensor) -> Result:
        """Run one sequence of a packed batch."""
        return self.sequence(x.cut(starts[index], starts[index + 1]), states[index : index + 1])


def build(kernel_type: type[Kernel]) -> Callable[..., Result]:
    """Wrap a kernel in a plain function with the signature of the contract."""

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
    ) -> Result:
        batch, length, heads, value_size = value.shape
        key_size = key.shape[-1]
        edges = [0, length] if starts is None else starts.tolist()
        kernel = kernel_type(
            dtype=value.dtype,
            decoding=max(end - begin for begin, end in pairwise(edges)) <= LONGEST_DECODE,
            channelwise=log_decay is not None and log_decay.ndim == 4,
        )
        q, k = query.float(), key.float()
        if normalize_qk:
            q, k = kernel.normalize(q), kernel.normalize(k)
        q = q * (key_size**-0.5 if scale is None else scale)
        if log_decay is None:
            log_decay = q.new_zeros(batch, length, heads)
        x = Tokens(
            kernel.share_heads(q.transpose(1, 2), heads),
            kernel.share_heads(k.transpose(1, 2), heads),
            value.float().transpose(1, 2),
            kernel.load_gate(log_decay),
            None if beta is None else kernel.load_gate(beta),
        )
        count = batch if starts is None else len(edges) - 1
        if initial_state is None:
            initial_state = q.new_zeros(count, heads, key_size, value_size)
        if starts is None:
            output, state = kernel.sequence(x, initial_state)
        else:
            results = [kernel.member(x, edges, index, initial_state) for index in range(count)]
            outputs, states = zip(*results, strict=True)
            output, state = torch.cat(outputs, 2), torch.cat(states)
        return output.transpose(1, 2).to(value.dtype).contiguous(), state

    return linear_attention
