"""The rows in which a grid's sizes meet each other, and the options."""

from collections.abc import Sequence

from .axes import Space
from .constraints import Constraint
from .covering import count_valid, cover
from .factors import Factors, Row
from .triples import cover_triples


def grid_rows(space: Space, avoiding: Sequence[str] = (), given: Sequence[Row] = ()) -> list[Row]:
    """The rows that, with those `given`, hold each pair that a row outside `avoiding` can hold."""
    factors = Factors(space, space.grid.values, space.grid.classes)
    if (rules := _rules(factors, avoiding)) is None:
        return []
    held = [row for row in given if not space.matches_any(avoiding, row)]
    held = [row for row in held if all(_holds(rule, factors.encoded(row)) for rule in rules)]
    found = cover(factors.levels, 2, rules, list(map(factors.encoded, held)))
    rows = list(factors.decoded(found, lambda row: _allows(space, avoiding, row)))
    factors.proven(2, [*held, *rows], rules)
    return rows


def grid_triples(space: Space) -> tuple[list[Row], int]:
    """Rows that hold every triple, of the grid's further values too, and how many triples."""
    grid = space.grid
    more = {axis: (*grid.values.get(axis, ()), *values) for axis, values in grid.more.items()}
    factors = Factors(space, {**grid.values, **more}, grid.classes)
    if (rules := _rules(factors, ())) is None:
        return [], 0
    found = cover_triples(factors.levels, [rules])
    rows = list(factors.decoded(found, lambda row: _allows(space, (), row)))
    return rows, factors.proven(3, rows, rules)


def _holds(rule: Constraint, levels: Sequence[int]) -> bool:
    return rule.allows(*(levels[i] for i in rule.scope))


def _allows(space: Space, avoiding: Sequence[str], row: Row) -> bool:
    ruled_out = (*space.forbidden, *space.grid.forbidden, *avoiding)
    return space.grid.affordable(row) and not space.matches_any(ruled_out, row)


def _rules(factors: Factors, avoiding: Sequence[str]) -> list[Constraint] | None:
    """None if there is no row, as when no value of the grid's first axis is claimed."""
    space, grid = factors.space, factors.space.grid
    if next(iter(grid.values), None) not in factors.axes:
        return None
    rules = [factors.constraint(grid.costly, grid.affordable)]
    rules += map(factors.ruling_out, (*space.forbidden, *grid.forbidden, *avoiding))
    return rules if count_valid(factors.levels, rules) else None
