"""Rows that hold every triple, found greedily.

`covering` searches for few rows, since there each costs a program. Here a row costs one call and
there are thousands, so the search itself has to be quick.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations

from .constraints import Constraint
from .solver import Row, Solver, Unsatisfiable


def cover_triples(levels: Sequence[int], rounds: Sequence[Sequence[Constraint]]) -> list[Row]:
    """Each round adds rows for the triples that its constraints allow and no row holds yet.

    Where it makes no difference an axis gets its first value, which is the cheapest.
    """
    missing, rows = _Missing(levels), list[Row]()
    for constraints in rounds:
        with suppress(Unsatisfiable):
            rows += _round(missing, Solver(levels, constraints))
    return rows


class _Missing:
    """A cell is a value of an axis. For each, a bit for every two cells that it has yet to meet."""

    def __init__(self, levels: Sequence[int]) -> None:
        largest_first = sorted(range(len(levels)), key=lambda axis: -levels[axis])
        self.cells = [(axis, value) for axis in largest_first for value in range(levels[axis])]
        self.count = len(self.cells)
        self.of_axis = {
            axis: [c for c, (a, _) in enumerate(self.cells) if a == axis] for axis in largest_first
        }
        self.pairs = [0] * self.count
        for axis, cells in self.of_axis.items():
            others = self.among([c for c, (a, _) in enumerate(self.cells) if a != axis])
            for cell in cells:
                self.pairs[cell] = others

    def among(self, cells: Sequence[int]) -> int:
        """The bits of each two of these cells, the lower one first."""
        every = sum(1 << cell for cell in cells)
        later = ((cell, self.of_axis[self.cells[cell][0]][-1] + 1) for cell in cells)
        return sum(every >> start << start << cell * self.count for cell, start in later)


def _round(missing: _Missing, solver: Solver) -> list[Row]:
    def completion(*cells: int) -> list[int] | None:
        return solver.completion(dict(missing.cells[cell] for cell in cells))

    count, rows = missing.count, []
    possible = sum(1 << a * count + b for a, b in combinations(range(count), 2) if completion(a, b))
    for cell in range(count):
        partners = [c for c in range(cell + 1, count) if possible >> cell * count + c & 1]
        untried = possible & missing.among(partners)
        while wanted := untried & missing.pairs[cell]:
            lowest = wanted & -wanted
            untried ^= lowest
            if row := completion(*(triple := (cell, *divmod(lowest.bit_length() - 1, count)))):
                rows.append(_improved(missing, solver, row, triple))
    return rows


def _improved(missing: _Missing, solver: Solver, row: list[int], triple: Sequence[int]) -> Row:
    """Each other axis gets the value that completes the most triples with those before it."""
    chosen, fixed = list(triple), [missing.cells[cell][0] for cell in triple]
    held = missing.among(chosen)
    for axis, cells in missing.of_axis.items():
        if axis not in fixed:
            gains = [(missing.pairs[cell] & held).bit_count() for cell in cells]
            ranked = sorted(range(len(cells)), key=gains.__getitem__, reverse=True)
            row[axis] = next(value for value in ranked if solver.accepts(row, axis, value))
            best = cells[row[axis]]
            held |= sum(1 << min(c, best) * missing.count + max(c, best) for c in chosen)
            chosen.append(best)
    for cell in chosen:
        missing.pairs[cell] &= ~held
    return tuple(row)
