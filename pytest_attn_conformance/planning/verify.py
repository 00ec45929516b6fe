"""Checks rows against the definition of coverage. It shares no code with the generator."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

from .constraints import Constraint

Cells = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Coverage:
    """`missing` holds tuples as (axis, value) pairs. `invalid` holds rows, which cover nothing."""

    required: int
    covered: int
    missing: tuple[Cells, ...]
    invalid: tuple[tuple[int, ...], ...]


def coverage(
    levels: Sequence[int],
    strength: int,
    rows: Iterable[Sequence[int]],
    constraints: Sequence[Constraint] = (),
) -> Coverage:
    """How many of the tuples that some valid row can hold are held by the valid ones of `rows`."""
    valid: list[tuple[int, ...]] = []
    invalid: list[tuple[int, ...]] = []
    for row in rows:
        fits = len(row) == len(levels) and all(row[a] in range(n) for a, n in enumerate(levels))
        allowed = fits and all(c.allows(*(row[axis] for axis in c.scope)) for c in constraints)
        (valid if allowed else invalid).append(tuple(row))

    islands = _islands(constraints)

    @cache
    def possible(island: int, cells: Cells) -> bool:
        return _completes(dict(cells), levels, islands[island][1])

    covered, missing = 0, []
    for axes in combinations(range(len(levels)), min(strength, len(levels))):
        seen = {tuple([row[axis] for axis in axes]) for row in valid}
        covered += len(seen)
        for values in product(*(range(levels[axis]) for axis in axes)):
            if values not in seen:
                cells = tuple(zip(axes, values, strict=True))
                if all(
                    possible(i, tuple(cell for cell in cells if cell[0] in members))
                    for i, (members, _) in enumerate(islands)
                ):
                    missing.append(cells)
    return Coverage(covered + len(missing), covered, tuple(missing), tuple(invalid))


def _islands(constraints: Sequence[Constraint]) -> list[tuple[set[int], list[Constraint]]]:
    """Sets of constraints that share no axis, and so can be satisfied one set at a time."""
    islands: list[tuple[set[int], list[Constraint]]] = []
    for constraint in constraints:
        axes, members = set(constraint.scope), [constraint]
        for island in [island for island in islands if island[0] & axes]:
            islands.remove(island)
            axes |= island[0]
            members += island[1]
        islands.append((axes, members))
    return islands


def _completes(cells: dict[int, int], levels: Sequence[int], rules: list[Constraint]) -> bool:
    def holds(rule: Constraint, cells: dict[int, int]) -> bool:
        undecided = any(axis not in cells for axis in rule.scope)
        return undecided or rule.allows(*(cells[axis] for axis in rule.scope))

    if not all(holds(rule, cells) for rule in rules):
        return False
    options = {
        axis: [
            value
            for value in range(levels[axis])
            if all(holds(rule, {**cells, axis: value}) for rule in rules if axis in rule.scope)
        ]
        for axis in {axis for rule in rules for axis in rule.scope} - cells.keys()
    }
    if not options:
        return True
    # The axis with the fewest values left meets a contradiction soonest.
    axis = min(options, key=lambda axis: len(options[axis]))
    return any(_completes({**cells, axis: value}, levels, rules) for value in options[axis])
