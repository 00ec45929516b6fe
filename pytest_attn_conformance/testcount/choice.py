"""Chooses, among the rows that exist, a few that together hold every pair of values.

The planner of `grouped` makes its own rows. This takes them as they come, so any filter holds.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from operator import itemgetter

Row = tuple[int, ...]
CANDIDATES = 60
"""How many rows are compared for each one that is taken."""


class Missing:
    """The pairs, or triples, that some row holds and no row that was added does."""

    def __init__(self, rows: Sequence[Row], strength: int) -> None:
        axes = range(len(rows[0]))
        self.parts = [itemgetter(*some) for some in combinations(axes, min(strength, len(axes)))]
        self.values = [set(map(part, rows)) for part in self.parts]

    def __len__(self) -> int:
        return sum(map(len, self.values))

    def gain(self, row: Row) -> int:
        return sum([part(row) in left for part, left in zip(self.parts, self.values, strict=True)])

    def add(self, row: Row) -> None:
        for part, left in zip(self.parts, self.values, strict=True):
            left.discard(part(row))


def shuffled(count: int, name: str, seed: int) -> list[int]:
    """An order that is the same on every machine. Each index leads it for one of `count` seeds."""
    draw = random.Random(f"{name} {seed}").random  # Only this method's stream is promised.
    keys = [draw() for _ in range(count)]
    keys[seed % count] = -1.0
    return sorted(range(count), key=keys.__getitem__)


def choose(
    rows: Sequence[Row],
    strength: int,
    order: Sequence[int],
    kept: Collection[int] = (),
    doubted: Collection[int] = (),
) -> set[int]:
    """The indices of rows that hold every pair, `kept` among them. Ties go by `order`.

    A `doubted` row is likely to skip, so it is taken only for pairs that no other row holds.
    """
    missing, chosen = Missing(rows, strength), set(kept)
    likely = [index for index in order if index not in doubted]
    chosen.update(likely[:1])
    for index in chosen.difference(doubted):
        missing.add(rows[index])
    chosen.update(_greedily(rows, likely, missing))
    chosen.update(_greedily(rows, [index for index in order if index in doubted], missing))
    return chosen


def _greedily(rows: Sequence[Row], order: Sequence[int], missing: Missing) -> Iterator[int]:
    """The axes with the most pairs go first, since the rows that they need can carry the others."""
    for part, left in sorted(
        zip(missing.parts, missing.values, strict=True), key=lambda each: -len(each[1])
    ):
        holding = defaultdict(list)
        for index in order if left else ():
            if (values := part(rows[index])) in left:
                holding[values].append(index)
        for indices in holding.values():
            best = max(indices[:CANDIDATES], key=lambda index: missing.gain(rows[index]))
            missing.add(rows[best])
            yield best
