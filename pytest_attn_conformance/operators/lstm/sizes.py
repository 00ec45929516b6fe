"""The sizes of an LSTM case, what they cost, and those that a `paths` case tries."""

from collections.abc import Mapping

from ...core.call import Sizes
from ...core.operator import Sweep
from ...core.sampling import Sample, some
from ...planning.axes import Case
from ..rounding import TRIALS
from .axes import BATCHES, SHAPES, SIZED_SHAPES

LARGEST = {"B": 2**16 + 2**10, "T": 2**16 + 2**10, "I": 5120, "H": 5120}
LEAST_EXAMPLES = 8
STEP_BYTES = 300_000  # A step of the oracle takes as long as filling so much memory with trials.


def sizes(case: Case, declaration: object, given: Sizes) -> dict[str, int]:
    T, I, H = (SHAPES | SIZED_SHAPES).get(case["shape"], SHAPES["short"])
    return {"B": BATCHES[case["batch"]], "T": T, "I": I, "H": H, **given}


def affordable(row: Mapping[str, str]) -> bool:
    """For the grid of sizes."""
    B, T, I, H = map(sizes(Case("", "", row), None, {}).__getitem__, "BTIH")
    return T * H * (I + H) <= 130_000 and B * T * (I + H) <= 1_000_000


def size_values(size: Sizes, declaration: object) -> dict[str, str]:
    T, I, H = (size[letter] for letter in "TIH")
    family = "one-step" if T == 1 else "long" if T > 100 else "large-hidden" if H > 6 else "short"
    batch = "batched" if size["B"] > 1 else "batch-of-one"
    return {"shape": f"{family}-{T}x{I}x{H}", "batch": batch}


def sweeps(letter: str, declaration: object) -> list[Sweep]:
    def at(usual: Sizes, n: int) -> Sizes:
        size = {**usual, letter: n}
        return size | {"G": 4 * size["H"]}

    return [Sweep(letter, range(1, LARGEST[letter] + 1), at)]


def run_bytes(size: Sizes) -> int:
    """With the oracle's trials of the least sample, since all steps and weights count."""
    B, T, I, H = (size[letter] for letter in "BTIH")
    oracle = oracle_bytes({**size, "B": LEAST_EXAMPLES}) + T * STEP_BYTES
    return 64 * B * T * (I + 4 * H) + oracle


def sample(size: Sizes, limit: float) -> Sample:
    count = size["B"]
    while count > LEAST_EXAMPLES and oracle_bytes({**size, "B": count}) > limit:
        count = max(count // 2, LEAST_EXAMPLES)
    return {"B": some(size["B"], count)} if count < size["B"] else {}


def oracle_bytes(size: Sizes) -> int:
    B, T, I, H = (size[letter] for letter in "BTIH")
    return 8 * TRIALS * (B * T * (10 * H + 3 * I) + 16 * H * (I + H))
