"""Model-written faults of linear attention, written without sight of the checker.

Each re-creates a public report, or a close kin of one, within the contract. The docstring of a
fault's class becomes its description.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from .model import CHUNK, Kernel, Result, Tokens, build, causal


@dataclass(frozen=True)
class Fault:
    """A faulty kernel, what it gets wrong, and the report that it is modelled on."""

    function: Callable[..., Result]
    what: str
    source: str
    kind: str


CORRECT = build(Kernel)
FAULTS: dict[str, Fault] = {}


def fault(name: str, kind: str, source: str) -> Callable[[type[Kernel]], type[Kernel]]:
    def register(kernel_type: type[Kernel]) -> type[Kernel]:
        FAULTS[name] = Fault(build(kernel_type), kernel_type.__doc__ or name, source, kind)
        return kernel_type

    return register


def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    return value.detach() + (surrogate - surrogate.detach())


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Round in the forward pass alone, so that gradients keep their precision."""
    return with_gradient_of(x.to(dtype).float(), x)


def differences(sums: Tensor) -> Tensor:
    """The reader's running sum less the writer's, and -inf above the diagonal."""
    spans = sums[:, :, :, None] - sums[:, :, None]
    return spans.masked_fill(~causal(sums.shape[2]), -torch.inf)


def solve_by_doubling(lower: Tensor, right: Tensor, block: int, dtype: torch.dtype) -> Tensor:
    """Invert each diagonal block as (I - L)(I + L^2)(I + L^4)..., and substitute between them."""
    solved = right[:, :, :0]
    for begin in range(0, lower.shape[2], block):
        rows = slice(begin, begin + block)
        power = rounded(-lower[:, :, rows, rows], dtype)
        inverse = torch.eye(power.shape[2]) + power
        for _ in range(block.bit_length() - 2):
            power = rounded(power @ power, dtype)
            inverse = rounded(inverse + inverse @ power, dtype)
        rest = right[:, :, rows] - lower[:, :, rows, :begin] @ solved
        solved = torch.cat([solved, inverse @ rest], 2)
    return solved


@fault("reciprocal-decay", "decay-range", "executorch 21417")
class ReciprocalDecay(Kernel):
    """Channel decays within 32 tokens are exp(sum) times exp(-sum), and the second overflows."""

    def pair_decay(self, g: Tensor) -> Tensor:
        sums = g.cumsum(2)
        return sums.exp()[:, :, :, None] * (-sums).exp()[:, :, None]

    def chunk(self, x: Tokens, state: Tensor) -> Result:
        if not self.channelwise:
            return Kernel(self.dtype, self.decoding, self.channelwise).chunk(x, state)
        outputs = []
        for part in x.split(32):
            output, state = super().chunk(part, state)
            outputs.append(output)
        return torch.cat(outputs, 2), state

    def scores(self, readers: Tensor, k: Tensor, pairs: Tensor) -> Tensor:
        return super().scores(readers, k, pairs).tril()


@fault("clamped-decay-factors", "decay-range", "sglang 39971")
class ClampedDecayFactors(Kernel):
    """Both factors of a channel decay within 16 tokens are clamped, so they stop cancelling."""

    def pair_decay(self, g: Tensor) -> Tensor:
        pairs = super().pair_decay(g)
        if not self.channelwise:
            return pairs
        sums, block = g.cumsum(2), torch.arange(g.shape[2]) // 16
        middle = (block * 16 + 8).clamp(max=g.shape[2] - 1)
        # The bound is 126 in base 2, the range of a float32 exponent.
        relative = (sums - sums[:, :, middle]).clamp(-87.3, 87.3)
        same_block = (block[:, None] == block)[..., None]
        spans = differences(relative).masked_fill(~same_block, 0)
        return torch.where(same_block, spans.exp(), pairs)


@fault("mask-after-exp", "decay-range", "transformers 48455")
class MaskAfterExp(Kernel):
    """Channel decays are masked after the exponential, whose overflow reaches only gradients."""

    def pair_decay(self, g: Tensor) -> Tensor:
        pairs = super().pair_decay(g)
        if not self.channelwise:
            return pairs
        sums = g.cumsum(2)
        unmasked = (sums[:, :, :, None] - sums[:, :, None]).exp()
        return with_gradient_of(pairs, unmasked.masked_fill(~causal(g.shape[2]), 0))


@fault("guarded-exp-drops-pairs", "decay-range", "flash-linear-attention 463")
class GuardedExp(Kernel):
    """A guard zeroes positive exponents, which a tree scan yields over tokens with no decay."""

    def pair_decay(self, g: Tensor) -> Tensor:
        pairs = super().pair_decay(g)
        if self.channelwise:
            return pairs
        sums = g.detach()
        for shift in (1, 2, 4, 8, 16, 32):
            sums = sums + pad(sums, (0, 0, shift, 0))[:, :, :-shift]
        return pairs * (differences(sums) <= 0)


@fault("inverse-by-doubling", "inverse", "tt-metal 54813")
class InverseByDoubling(Kernel):
    """Blocks of 32 are inverted by repeated squaring, which cancels badly on correlated keys."""

    def solve(self, lower: Tensor, right: Tensor) -> Tensor:
        return solve_by_doubling(lower, right, 32, torch.float32)


@fault("inverse-in-float16", "inverse", "local-inference-lab/vllm 638")
class InverseInFloat16(Kernel):
    """With 16-bit inputs, blocks of 16 are inverted by a power series held in float16."""

    def solve(self, lower: Tensor, right: Tensor) -> Tensor:
        if self.dtype == torch.float32:
            return super().solve(lower, right)
        return solve_by_doubling(lower, right, 16, torch.float16)


@fault("tail-decay-from-padding", "chunk-edge", "sparkinfer 604")
class TailDecayFromPadding(Kernel):
    """A partial chunk takes its total decay from the padding, so the old state does not fade."""

    def carry(self, state: Tensor, entry: Tensor) -> Tensor:
        if self.channelwise or entry.shape[2] == CHUNK:
            return super().carry(state, entry)
        return state


@fault("chunk-decay-stops-early", "chunk-edge", "flashinfer 4311")
class ChunkDecayStopsEarly(Kernel):
    """Rows of the carried state take the decay through token 57, 59, 61 or 63 of the chunk."""

    def carry(self, state: Tensor, entry: Tensor) -> Tensor:
        if self.channelwise:
            return super().carry(state, entry)
        last = 57 + 2 * (torch.arange(state.shape[2]) // 2 % 4)
        return state * entry[:, :, last.clamp(max=entry.shape[2] - 1)]


@fault("state-decays-from-grid", "packed", "vllm 23279")
class StateDecaysFromGrid(Kernel):
    """An initial state passed beyond its first chunk also takes the preceding tokens' decay."""

    def member(self, x: Tokens, starts: list[int], index: int, states: Tensor) -> Result:
        begin, end = starts[index : index + 2]
        grid = begin - begin % CHUNK
        if self.decoding or begin == grid or end <= grid + CHUNK:
            return super().member(x, starts, index, states)
        first, state = x.cut(begin, grid + CHUNK), states[index : index + 1]
        head, _ = self.sequence(first, state)
        _, state = self.sequence(first, state * x.g[:, :, grid:begin].sum(2).exp()[..., None])
        tail, state = self.sequence(x.cut(grid + CHUNK, end), state)
        return torch.cat([head, tail], 2), state


@fault("chunks-numbered-without-empties", "packed", "vllm-ascend 11438")
class ChunksNumberedWithoutEmpties(Kernel):
    """The list of chunks skips empty sequences when numbering, so later outputs go unwritten."""

    def member(self, x: Tokens, starts: list[int], index: int, states: Tensor) -> Result:
        output, state = super().member(x, starts, index, states)
        if self.decoding:
            return output, state
        counts = [-((begin - end) // CHUNK) for begin, end in pairwise(starts) if end > begin]
        written = counts[index] * CHUNK if index < len(counts) else 0
        return output * (torch.arange(output.shape[2]) < written)[:, None], state


@fault("empty-sequence-loses-state", "packed", "flashinfer 4133")
class EmptySequenceLosesState(Kernel):
    """The last chunk stores the final state, so an empty sequence returns zeros."""

    def sequence(self, x: Tokens, state: Tensor) -> Result:
        return super().sequence(x, state if x.length or self.decoding else state * 0)


@fault("decode-rounds-state", "decode", "mlx-lm 988")
class DecodeRoundsState(Kernel):
    """A call of one token stores its state through the dtype of the inputs."""

    def sequence(self, x: Tokens, state: Tensor) -> Result:
        output, state = super().sequence(x, state)
        return output, rounded(state, self.dtype) if self.decoding and x.length == 1 else state


@fault("prefill-skips-normalization", "options", "flashinfer 5255")
class PrefillSkipsNormalization(Kernel):
    """Only the decoding path honours normalize_qk."""

    def normalize(self, x: Tensor) -> Tensor:
        return super().normalize(x) if self.decoding else x


@fault("epsilon-on-the-mean", "options", "mlx-lm 1624")
class EpsilonOnTheMean(Kernel):
    """Normalization adds its epsilon to the mean of the squares instead of their sum."""

    def normalize(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * x.shape[-1] ** -0.5


@fault("decode-tiles-heads", "layout", "sglang 36722")
class DecodeTilesHeads(Kernel):
    """The decoding path pairs value head m with key head m % N."""

    def share_heads(self, x: Tensor, heads: int) -> Tensor:
        if not self.decoding:
            return super().share_heads(x, heads)
        return x.repeat(1, heads // x.shape[1], 1, 1)


@fault("gates-assumed-contiguous", "layout", "sglang 22312")
class GatesAssumedContiguous(Kernel):
    """Beta and the decay of each head are read as if contiguous, whatever their strides."""

    def load_gate(self, x: Tensor) -> Tensor:
        # A broadcast gate has too little memory behind it to be read in this way.
        if x.ndim == 3 and not x.is_contiguous() and all(x.stride()):
            x = x.as_strided(x.shape, (x.shape[1] * x.shape[2], x.shape[2], 1))
        return super().load_gate(x)


@fault("decode-unmasked-lanes", "sizes", "flash-linear-attention 1134")
class DecodeUnmaskedLanes(Kernel):
    """Decoding loads rows up to a power of two unmasked, so a norm takes in the next row."""

    def normalize(self, x: Tensor) -> Tensor:
        if not self.decoding:
            return super().normalize(x)
        size = x.shape[-1]
        width = 1 << (size - 1).bit_length()
        lanes = pad(x.flatten(), (0, width - size)).unfold(0, width, size)
        return super().normalize(lanes)[:, :size].reshape(x.shape)


@fault("decode-two-key-blocks", "sizes", "flash-linear-attention-npu 477")
class DecodeTwoKeyBlocks(Kernel):
    """Decoding covers two blocks of 64 key channels, and leaves any further rows untouched."""

    def step(self, x: Tokens, state: Tensor) -> Result:
        covered = x._replace(q=x.q[..., :128], k=x.k[..., :128], g=x.g[..., :128])
        output, rows = super().step(covered, state[:, :, :128])
        return output, torch.cat([rows, state[:, :, 128:]], 2)


@fault("windows-restart", "long", "sparkinfer 1071")
class WindowsRestart(Kernel):
    """A long sequence runs in windows of 2048 tokens, and each later one starts from zero."""

    def sequence(self, x: Tokens, state: Tensor) -> Result:
        output, state = super().sequence(x.cut(0, 2048), state)
        if x.length <= 2048:
            return output, state
        rest, state = self.sequence(x.cut(2048, x.length), state * 0)
        return torch.cat([output, rest], 2), state


@fault("decay-summed-over-sequence", "long", "tt-metal 55542")
class DecaySummedOverSequence(Kernel):
    """Decays are differences of one float32 sum over the sequence, which coarsens as it grows."""

    def sequence(self, x: Tokens, state: Tensor) -> Result:
        self.before = torch.zeros(())
        return super().sequence(x, state)

    def chunk(self, x: Tokens, state: Tensor) -> Result:
        result = super().chunk(x, state)
        self.before = (self.before + x.g.detach().cumsum(2))[:, :, -1:]
        return result

    def entry_decay(self, g: Tensor) -> Tensor:
        return (self.before + g.cumsum(2) - self.before).exp()

    def pair_decay(self, g: Tensor) -> Tensor:
        return differences(self.before + g.cumsum(2)).exp()


@fault("decay-sum-in-input-dtype", "precision", "tt-metal 41371")
class DecaySumInInputDtype(Kernel):
    """With 16-bit inputs, the running sum of a chunk's log decays is stored in their dtype."""

    def entry_decay(self, g: Tensor) -> Tensor:
        return rounded(g.cumsum(2), self.dtype).exp()

    def pair_decay(self, g: Tensor) -> Tensor:
        if self.dtype == torch.float32:
            return super().pair_decay(g)
        return differences(rounded(g.cumsum(2), self.dtype)).exp()


@fault("state-staged-in-float16", "precision", "attention-gym 464")
class StateStagedInFloat16(Kernel):
    """With float16 inputs, a chunk reads the state through float16, where a large one overflows."""

    def read(self, readers: Tensor, state: Tensor) -> Tensor:
        return readers @ (rounded(state, self.dtype) if self.dtype == torch.float16 else state)


@fault("decay-gradient-omits-final-state", "backward", "flash-linear-attention 459")
class DecayGradientOmitsFinalState(Kernel):
    """Without beta, the decay's gradient lacks the product of the final state and its cotangent."""

    def sequence(self, x: Tokens, state: Tensor) -> Result:
        output, state = super().sequence(x, state)
        if x.beta is not None:
            return output, state
        total = x.g.sum(2)[..., None]
        return output, state - state.detach() * (total - total.detach())


@fault("beta-gradient-by-division", "backward", "attention-gym 475")
class BetaGradientByDivision(Kernel):
    """Beta's gradient is recovered by dividing by beta + 1e-10, so it vanishes where beta does."""

    def chunk(self, x: Tokens, state: Tensor) -> Result:
        if x.beta is not None:
            kept = (x.beta / (x.beta + 1e-10)).detach()
            x = x._replace(beta=with_gradient_of(x.beta, x.beta * kept))
        return super().chunk(x, state)


@fault("backward-decay-of-first-head", "backward", "flash-linear-attention 1115")
class BackwardDecayOfFirstHead(Kernel):
    """The state's cotangent crosses a chunk with the channel decays of the first head."""

    def carry(self, state: Tensor, entry: Tensor) -> Tensor:
        if not self.channelwise:
            return super().carry(state, entry)
        misread = super().carry(state - state.detach(), entry[:1, :1].detach())
        return super().carry(state.detach(), entry) + misread
