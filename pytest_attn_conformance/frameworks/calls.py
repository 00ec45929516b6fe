"""What the kernel check reports, in any framework, and how it measures a change in results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ..errors import SetupError
from ..targets import FUSED

MATH = "math"
"""The backend of a call that no fused kernel serves."""
USED = "used"
UNUSED = "computed, but no result depends on it"
CANCELLED = "computed, but subtracted again"
NOT_RUN = "not run"
INTERPRETED = "interpreted, so no kernel is launched"
NOT_IN_HLO = "missing from the HLO"
UNDECIDED = "undecided: pass arrays, not shapes, to see whether it runs"

# A probe moves a kernel's results by about their own size. Outputs that move by less than this
# share of theirs took only rounding errors from it, as in `fused + stop_gradient(plain - fused)`.
MATERIAL = 0.1
# The second strength shows through noise, and through an update that is rounded to little.
STRENGTHS = (1, 256)
ABOVE_NOISE = 8
_MOST_LINES = 8


@dataclass(frozen=True)
class FusedCall:
    """One place in a program that calls a fused kernel.

    Attributes:
        backend: Such as "cudnn", "splash" or "flash", or the custom call's name that was asked for.
        kernel: Such as "cuDNN attention", or the name of the Pallas kernel or custom call.
        direction: "forward" or "backward".
        source: The user's line that led to the call.
        control_flow: What encloses it, outermost first, such as ("scan of 12", "remat").
        recomputed: Whether it repeats a forward call for the backward pass, as remat does.
        runs: How often one execution ran it. Without values, the product of the scans' lengths.
        status: "used", or why the call does not count.
    """

    backend: str
    kernel: str
    direction: str
    source: str
    control_flow: tuple[str, ...] = ()
    recomputed: bool = False
    runs: int = 1
    status: str = USED

    @property
    def used(self) -> bool:
        return self.status == USED

    def belongs_to(self, backend: str | None) -> bool:
        if backend == FUSED:
            return self.backend != MATH
        return backend in (None, self.backend) or (backend, self.backend) == ("pallas", "splash")

    def __str__(self) -> str:
        way = "forward again" if self.recomputed else self.direction
        inside = f", in {' > '.join(self.control_flow)}" if self.control_flow else ""
        runs = f", {self.runs} runs" if self.runs > 1 else ""
        return f"{self.kernel}, {way}, at {self.source}{inside}{runs}: {self.status}"


@dataclass(frozen=True)
class KernelReport:
    ok: bool
    explanation: str
    calls: tuple[FusedCall, ...]

    def __str__(self) -> str:
        return self.explanation


def require_layers(layers: object) -> None:
    if layers is not None and not (isinstance(layers, Integral) and int(layers) > 0):
        raise SetupError(f"layers takes a positive whole number, not {layers!r}")


def listed(calls: Sequence[FusedCall]) -> list[str]:
    """A few lines, with the calls that do no work first."""
    return few(map(str, sorted(calls, key=lambda call: call.used)), "call sites")


def few(lines: Iterable[str], what: str) -> list[str]:
    kept = list(dict.fromkeys(lines))
    if len(kept) > _MOST_LINES:
        kept[_MOST_LINES - 1 :] = [f"and {len(kept) - _MOST_LINES + 1} more {what}"]
    return kept


def falling_back(count: int, kernel: str) -> str:
    return f"{'1 layer falls' if count == 1 else f'{count} layers fall'} back from {kernel}"


def changes(before: Iterable[np.ndarray], after: Iterable[np.ndarray]) -> list[float]:
    """For each array, its largest change as a share of the size of its elements."""
    shares = []
    for a, b in zip(before, after, strict=True):
        finite = np.isfinite(a) & np.isfinite(b)
        change = np.abs(a[finite] - b[finite]).max(initial=0)
        size = np.quantile(np.abs(a[finite]), 0.95) if change else 1
        shares.append(float(change / size) if size else np.inf)
    return shares
