"""The rows in which a grid's values meet in pairs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

from .axes import Space
from .constraints import Constraint
from .covering import count_valid, cover
from .patterns import parse

Row = dict[str, str]


def grid_rows(space: Space, avoiding: Sequence[str] = (), given: Sequence[Row] = ()) -> list[Row]:
    """The rows that, with those `given`, hold each pair that a row outside `avoiding` can hold.

    The grid's first axis is its subject: if none of those values is claimed, there is no row.
    """
    grid = space.grid
    claimed = {a: [v for v in vs if v in space.axis_of] for a, vs in grid.values.items()}
    if not next(iter(claimed.values()), None):
        return []
    by_classes = {
        axis: {grid.classes.get(value, (value,)): value for value in values}
        for axis, values in claimed.items()
        if values
    }
    # A factor is what the covering array pairs: an axis, or one size of an axis with classes.
    factors = [
        (axis, list(dict.fromkeys(column)))
        for axis, values in by_classes.items()
        for column in zip(*values, strict=True)
    ]

    def decoded(cells: Mapping[int, int]) -> Row | None:
        """None if no value has these classes."""
        classes: dict[str, tuple[str, ...]] = {}
        for factor, level in cells.items():
            axis, names = factors[factor]
            classes[axis] = (*classes.get(axis, ()), names[level])
        if any(chosen not in by_classes[axis] for axis, chosen in classes.items()):
            return None
        return space.defaults | {axis: by_classes[axis][chosen] for axis, chosen in classes.items()}

    def constraint(axes: Sequence[str], allows: Callable[[Row], bool]) -> Constraint:
        subject = [next(iter(by_classes))] * (not axes)
        scope = [i for i, (axis, _) in enumerate(factors) if axis in (*axes, *subject)]
        rows = product(*(range(len(factors[i][1])) for i in scope))
        good = {
            r for r in rows if (row := decoded(dict(zip(scope, r, strict=True)))) and allows(row)
        }
        return Constraint(tuple(scope), lambda *row: row in good)

    def constraints() -> Iterator[Constraint]:
        yield constraint([axis for axis in grid.costly if axis in by_classes], grid.affordable)
        for text in (*space.forbidden, *grid.forbidden, *avoiding):
            mentions = parse(text).mentions
            axes = [
                axis
                for axis, values in by_classes.items()
                if any(mentions(v) or mentions(space.like.get(v, v)) for v in values.values())
            ]
            yield constraint(axes, lambda row: not space.matches_any([text], row))  # noqa: B023

    def encoded(row: Row) -> tuple[int, ...]:
        classes = [c for axis in by_classes for c in grid.classes.get(row[axis], (row[axis],))]
        return tuple(names.index(c) for c, (_, names) in zip(classes, factors, strict=True))

    levels, rules = [len(names) for _, names in factors], list(constraints())
    if not count_valid(levels, rules):
        return []
    held = [encoded(row) for row in given if not space.matches_any(avoiding, row)]
    return list(filter(None, (decoded(dict(enumerate(r))) for r in cover(levels, 2, rules, held))))
