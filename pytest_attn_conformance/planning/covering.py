"""Covering arrays: few rows that hold every combination of t values.

Rows are built greedily. Then, for as long as it works, the least useful row is dropped and a tabu
search repairs the rest. Effort is counted in moves, never in seconds, and the only randomness is
`random.Random(0).random()`, whose sequence Python guarantees. The ids of `grouped` are made from
these rows, so any change to the search or its constants renames users' tests.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import comb, prod
from random import Random

from ..errors import SetupError
from .constraints import Constraint
from .solver import Row, Solver, count_valid
from .tally import Cells, Tally

__all__ = ["count_valid", "cover"]

MAX_AXES = 100
MAX_TUPLES = 200_000
MAX_ROWS = 10_000

_TABU_MOVES = 3
_PATIENCE_PER_TUPLE = 8
# A move costs about as much as the tuples it touches, plus a fixed part.
_MOVE_OVERHEAD = 20
_EFFORT_FOR_PAIRS = 300_000
_EFFORT_ABOVE_PAIRS = 3_500_000

Pick = Callable[[int], int]


def cover(
    levels: Sequence[int],
    strength: int,
    constraints: Sequence[Constraint] = (),
    given: Sequence[Row] = (),
) -> list[Row]:
    """The new valid rows that, with `given`, cover every tuple that some valid row can hold.

    `levels` holds each axis's number of values, and a row holds one value index for each axis.
    """
    _check_size(levels, strength)
    strength = min(strength, len(levels))
    solver = Solver(levels, constraints)
    for row in given:
        if (
            len(row) != len(levels)
            or not all(0 <= value < size for value, size in zip(row, levels, strict=True))
            or not all(solver.accepts(row, axis, value) for axis, value in enumerate(row))
        ):
            raise SetupError(f"the given row {row} is not valid")
    if not levels:
        return [] if given else [()]
    if not given and not constraints and sum(size > 1 for size in levels) <= strength + 1:
        return _with_check_digit(levels, strength)

    random = Random(0).random

    def pick(count: int) -> int:
        return int(random() * count)

    tally = Tally(levels, strength, solver, given)
    while tally.missing:
        tally.append(_greedy_row(tally, solver, pick))
    effort = _EFFORT_FOR_PAIRS if strength <= 2 else _EFFORT_ABOVE_PAIRS
    moves = effort // (comb(len(levels) - 1, strength - 1) + _MOVE_OVERHEAD)
    best = [tuple(row) for row in tally.rows]
    while len(best) > tally.lower_bound and moves > 0:
        tally.remove(min(range(len(best)), key=tally.worth))
        moves -= len(best) // 8
        moves -= _repair(tally, solver, pick, min(moves, _PATIENCE_PER_TUPLE * len(tally.tuples)))
        if tally.missing:
            break
        best = [tuple(row) for row in tally.rows]
    return sorted(best)


def _check_size(levels: Sequence[int], strength: int) -> None:
    if strength < 1:
        raise SetupError(f"the strength must be at least 1, not {strength}")
    if min(levels, default=1) < 1:
        raise SetupError("every axis needs at least one value")
    if len(levels) > MAX_AXES:
        raise SetupError(f"too large to plan: {len(levels)} axes, and the limit is {MAX_AXES}")
    strength = min(strength, len(levels))
    by_size = [1] + [0] * strength
    for size in levels:
        for t in range(strength, 0, -1):
            by_size[t] += by_size[t - 1] * size
    rows = prod(sorted(levels, reverse=True)[:strength])
    for what, count, limit in (
        ("combinations to cover", max(by_size), MAX_TUPLES),
        ("cases or more", rows, MAX_ROWS),
    ):
        if count > limit:
            raise SetupError(
                f"too large to plan at strength {strength}: {count:,} {what}, and the limit is "
                f"{limit:,}. Lower the strength, or use fewer values"
            )


def _with_check_digit(levels: Sequence[int], strength: int) -> list[Row]:
    """The optimum for up to t + 1 axes: the product of the largest t, and its sum on the last."""
    largest = sorted(range(len(levels)), key=lambda axis: -levels[axis])[:strength]
    rows = []
    for values in product(*(range(levels[axis]) for axis in largest)):
        cells = dict(zip(largest, values, strict=True))
        rows.append(tuple(cells.get(a, sum(values) % size) for a, size in enumerate(levels)))
    return sorted(rows)


def _greedy_row(tally: Tally, solver: Solver, pick: Pick) -> list[int]:
    """Start from a missing tuple, and give each other axis the value that covers the most."""
    cells = dict(tally.tuples[tally.missing[pick(len(tally.missing))]])
    possible = tally.all_faces
    for axis, value in cells.items():
        possible &= tally.agreeing[axis][value]
    free = [axis for axis in range(len(tally.levels)) if axis not in cells]
    free.sort(key=lambda axis: (-tally.levels[axis], pick(1 << 20)))
    undecided = [0]
    for axis in reversed(free):
        undecided.append(undecided[-1] | tally.faces_on_axis[axis])
    for axis in free:
        certain = possible & ~undecided.pop()
        ranked = [
            ((certain & faces).bit_count(), (possible & faces).bit_count(), pick(1 << 20), value)
            for value, faces in enumerate(tally.uncovered[axis])
        ]
        ranked.sort(reverse=True)
        cells[axis] = next(rank[-1] for rank in ranked if solver.can_add(cells, axis, rank[-1]))
        possible &= tally.agreeing[axis][cells[axis]]
    return [cells[axis] for axis in range(len(tally.levels))]


def _repair(tally: Tally, solver: Solver, pick: Pick, limit: int) -> int:
    """Cover a missing tuple by the cheapest change of one cell, until none is missing.

    Returns the number of moves made, which is at most `limit`.
    """
    rows, row_faces = tally.rows, tally.row_faces
    frozen_until = [[0] * len(rows) for _ in tally.levels]
    for move in range(limit):
        if not tally.missing:
            return move
        cells = tally.tuples[tally.missing[pick(len(tally.missing))]]
        least, cheapest = 1 << 30, list[tuple[int, int, int]]()
        for axis, value in cells:
            near = (1 << len(rows)) - 1
            for other, held in cells:
                if other != axis:
                    near &= tally.holders[other][held]
            gained, lost = tally.uncovered[axis][value], tally.unique[axis]
            frozen, constrained = frozen_until[axis], solver.constrains(axis)
            while near:
                index = near.bit_length() - 1
                near ^= 1 << index
                faces = row_faces[index]
                cost = (faces & lost[rows[index][axis]]).bit_count() - (faces & gained).bit_count()
                if cost > least or frozen[index] > move:
                    continue
                if constrained and not solver.accepts(rows[index], axis, value):
                    continue
                if cost < least:
                    least, cheapest = cost, []
                cheapest.append((index, axis, value))
        if cheapest:
            changes = [cheapest[pick(len(cheapest))]]
        else:
            changes = _forced(tally, solver, cells, pick(len(rows)))
        for index, axis, value in changes:
            tally.change(index, axis, value)
            frozen_until[axis][index] = move + 2 + pick(_TABU_MOVES)
    return limit


def _forced(tally: Tally, solver: Solver, wanted: Cells, index: int) -> list[tuple[int, int, int]]:
    """The changes that put a tuple into a row and keep as much of the row as is valid."""
    row, cells = tally.rows[index], dict(wanted)
    for axis, held in enumerate(row):
        if axis not in cells:
            choices = (held, *range(tally.levels[axis]))
            cells[axis] = next(value for value in choices if solver.can_add(cells, axis, value))
    return [(index, axis, value) for axis, value in cells.items() if value != row[axis]]
