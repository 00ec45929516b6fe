"""Which kernel calls of a PyTorch step do its work: those whose alteration moves its results."""

from collections.abc import Callable, Iterator

import numpy as np

from ....errors import SetupError
from ...calls import ABOVE_NOISE, CANCELLED, STRENGTHS, UNUSED
from .proof import moves
from .results import Results

_NOISE_RUNS = 4
_ABOVE_ROUNDING = 1e-3


def idle(run: Callable[..., Results], first: Results, numbers: list[int]) -> dict[int, str]:
    """The status of each of these executions that does no work.

    A plain run follows the altered ones. So a clock that has moved meanwhile is known as noise, and
    a file that the step writes does not end up with altered values.
    """
    plain: list[Results] = []

    def altered(how: Callable[[int], Results], numbers: list[int]) -> dict[int, Results]:
        found = {}
        for number in numbers:
            try:
                found[number] = how(number)
            except SetupError:
                raise
            except Exception:
                continue  # The step checks its values, so it depends on this call.
        plain.extend(run() for _ in numbers[:1])
        return found

    erased = altered(lambda number: run(erase=number), numbers)
    noise = _Noise(first, plain)
    unseen = [number for number in erased if not any(noise.steady_changes(erased[number]))]
    # Noise, an argmax or a loss in half precision can hide an erasure, but not a large change.
    if unseen and any(noise.floors):
        plain += [run() for _ in range(_NOISE_RUNS)]
    raised = altered(lambda number: run(lambda n, _: STRENGTHS[-1] * (n == number)), unseen)
    noise = _Noise(first, plain)
    return {number: status for number in raised if (status := noise.status(raised[number]))}


class _Noise:
    """What differs between plain runs, such as a timing or an unseeded draw."""

    def __init__(self, first: Results, others: list[Results]) -> None:
        self._first = first
        each = [_array_changes(first, other) for other in others]
        self.floors = [max(changes) for changes in zip(*each, strict=True)]
        counted = [_number_changes(first, other) for other in others]
        self._steady = [not any(changes) for changes in zip(*counted, strict=True)]

    def steady_changes(self, results: Results) -> Iterator[float]:
        arrays = zip(_array_changes(self._first, results), self.floors, strict=True)
        yield from (change for change, floor in arrays if not floor)
        numbers = zip(_number_changes(self._first, results), self._steady, strict=True)
        yield from (change for change, steady in numbers if steady)

    def status(self, raised: Results) -> str | None:
        """Of a call whose erasure changed no bit, from a run with its results far larger."""
        changes = list(zip(_array_changes(self._first, raised), self.floors, strict=True))
        arrays = zip(changes, self._first.arrays, strict=False)
        # Had the call any share in such an array, the erasure would have shown there.
        if any(x.fine and change and not floor for (change, floor), x in arrays):
            return CANCELLED
        shown = any(change > ABOVE_NOISE * floor > 0 for change, floor in changes)
        steady = max(self.steady_changes(raised), default=0)
        return None if shown or steady > _ABOVE_ROUNDING else UNUSED


def _array_changes(first: Results, other: Results) -> list[float]:
    """One for each array of the first, and one for their count."""
    changes = [np.inf] * len(first.arrays)
    for n, ((a, _), (b, _)) in enumerate(zip(first.arrays, other.arrays, strict=False)):
        if a.shape == b.shape:
            changes[n] = 0.0 if a.tobytes() == b.tobytes() else moves([a], [b])[0]
    return [*changes, float(len(first.arrays) != len(other.arrays))]


def _number_changes(first: Results, other: Results) -> list[float]:
    """Likewise. A NaN counts as 0, which equals itself."""
    if len(first.numbers) != len(other.numbers):
        return [np.inf] * (len(first.numbers) + 1)
    with np.errstate(all="ignore"):
        a, b = (np.nan_to_num(np.array(x.numbers, float)) for x in (first, other))
        return [*np.where(a == b, 0, np.abs(b / a - 1)).tolist(), 0.0]
