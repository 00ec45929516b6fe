"""Finds the sizes at which a function takes another path, by tracing it with shapes only.

A threshold is two neighbouring sizes at which one instruction of the function's code goes on in
different ways. A loop that only runs more often makes none.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from .executor import Branches

ALL_UP_TO = 32
"""So few sizes are all traced."""
_ENDING = ("", "ending")

Site = tuple[str, Hashable]
Steps = dict[Site, frozenset[Hashable]]


@dataclass(frozen=True)
class Threshold:
    below: int
    above: int
    place: str = field(compare=False)
    """Of the instruction in the source. Empty if an exception from elsewhere ends one side."""


class Line:
    """One program, traced along one size."""

    def __init__(
        self,
        sizes: Sequence[int],
        trace: Callable[[int, bool], Branches | None],
        claimed: Callable[[int], bool],
    ) -> None:
        self._sizes, self._trace, self._claimed = sizes, trace, cache(claimed)
        self._traced: dict[int, Steps] = {}
        self._unstable: set[Site] = set()
        self.too_long: int | None = None
        """The least size at which tracing was given up."""
        self.calls = 0
        """What all its traces have cost."""

    @property
    def ladder(self) -> list[int]:
        """Each power of two and the size after it, so that a remainder shows as well."""
        sizes = self._sizes
        if len(sizes) <= ALL_UP_TO:
            return list(sizes)
        rungs = [bisect_left(sizes, 2**power) for power in range(sizes[-1].bit_length())]
        steps = {sizes[i] for rung in rungs for i in (rung, rung + 1) if i < len(sizes)}
        return sorted({*steps, sizes[-1]})

    @property
    def ends(self) -> list[int]:
        """The fewest sizes that show a threshold or a remainder."""
        claimed = list(filter(self._claimed, self.ladder))
        by_roundness = sorted(claimed, key=lambda size: size & -size)
        return [*claimed[:1], *by_roundness[:1], *by_roundness[-1:], *claimed[-1:]]

    def visit(self, sizes: Sequence[int]) -> None:
        for size in sorted(set(sizes) - self._traced.keys()):
            if self._claimed(size) and size < (self.too_long or size + 1):
                self._record(size, fresh=False)

    @property
    def paths(self) -> dict[int, Steps]:
        """Each traced size's steps. Code that did not run again, being cached, went as before."""
        paths: dict[int, Steps] = {}
        steps: Steps = {}
        for size in sorted(self._traced):
            paths[size] = steps = steps | self._traced[size]
        return paths

    def changes(self) -> Iterator[tuple[Site, tuple[int, Hashable], tuple[int, Hashable]]]:
        """Each instruction that differs between two traced sizes, with each size and its way."""
        for (below, before), (above, after) in pairwise(self.paths.items()):
            for site, way in before.items():
                if way != after[site] and site not in self._unstable:
                    yield site, (below, way), (above, after[site])

    def thresholds(self) -> list[Threshold]:
        """Bisects the first of each instruction's changes. A remainder changes without end."""
        confirmed: set[int] = set()
        while True:
            first: dict[Hashable, tuple[Site, int, int]] = {}
            for site, (below, before), (above, after) in self.changes():
                first.setdefault((site, frozenset([before, after])), (site, below, above))
            gaps = dict.fromkeys((below, above) for _, below, above in first.values())
            if doubted := [size for gap in gaps for size in gap if size not in confirmed]:
                self._confirm(doubted[0])
                confirmed.add(doubted[0])
            elif middle := next(filter(None, (self._between(*gap) for gap in gaps)), None):
                self._record(middle, fresh=True)
                confirmed.add(middle)
            else:
                found = [Threshold(below, above, site[0]) for site, below, above in first.values()]
                named_first = sorted(found, key=lambda t: (t.below, not t.place))
                return list(dict.fromkeys(named_first))

    def _confirm(self, size: int) -> None:
        """What differs between two traces of one size, such as a lazy set-up, is no threshold."""
        before = self._traced[size]
        self._record(size, fresh=True)
        after = self._traced[size]
        self._unstable |= {site for site in before.keys() & after if before[site] != after[site]}
        self._traced[size] = before | after  # A cached helper does not run a second time.

    def _record(self, size: int, fresh: bool) -> None:
        if (branches := self._trace(size, fresh)) is None:
            self.too_long = min(size, self.too_long or size)
        else:
            self.calls += branches.calls
            self._traced[size] = {**branches.steps, _ENDING: frozenset([branches.ending])}

    def _between(self, below: int, above: int) -> int | None:
        """A claimed size near the middle."""
        inner = self._sizes[bisect_left(self._sizes, below) + 1 : bisect_left(self._sizes, above)]
        near = inner[len(inner) // 2 :][:8], inner[: len(inner) // 2][-8:]
        limit = self.too_long or above
        return next((n for side in near for n in side if n < limit and self._claimed(n)), None)
