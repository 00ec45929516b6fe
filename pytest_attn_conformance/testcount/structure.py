"""Finds the axes in a function's rows of parameters, and whether the rows are their product.

Rows alone cannot tell a product from a table that someone wrote out, each row for a reason. So the
parameters of one decorator are split only into as many axes as its source multiplies lists.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from math import prod
from typing import Any, Literal

from .grouping.labels import distinct, label

Shape = Literal["product", "partial", "list", "grouped"]

_ATOMS = frozenset({str, int, bool, bytes, type(None)})
_MAX_DEPTH = 6


class Absent:
    """The value of a parameter that a row leaves out."""


@dataclass(frozen=True)
class Link:
    """Parameters that were declared together."""

    names: Sequence[str]
    lists: Callable[[], float] = lambda: 1
    """How many lists were multiplied to make their rows. It may parse a file, so it is lazy."""


@dataclass(frozen=True)
class Axis:
    """Parameters that vary together. `codes` numbers each row's value, from 0 to `size` - 1."""

    names: tuple[str, ...]
    size: int
    codes: list[int]


@dataclass(frozen=True)
class Structure:
    shape: Shape
    axes: list[Axis]
    distinct_rows: int
    values: dict[str, list[Any]]


def labels(values: Iterable[Any]) -> list[str]:
    return distinct("(absent)" if value is Absent else label(value, torch=True) for value in values)


def find_structure(
    rows: Sequence[Mapping[str, Any]], links: Sequence[Link], grouped: bool
) -> Structure:
    """A parameter belongs to the first link that names it. One that none names is an axis."""
    columns, values = {}, {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        codes, values[name] = _encode([row.get(name, Absent) for row in rows])
        columns[name] = Axis((name,), len(values[name]), codes)
    order = list(columns)
    axes = []
    for link in links:
        if own := [columns.pop(name) for name in link.names if name in columns]:
            axes += [_join(own)] if grouped else _split(own, link)
    axes += columns.values()
    if grouped:
        return Structure("grouped", axes, len(rows), values)

    axes.sort(key=lambda axis: order.index(axis.names[0]))
    count = _count(axes)
    if len(_sizes(axes)) < 2:
        return Structure("list", axes, count, values)
    return Structure("product" if prod(_sizes(axes)) == count else "partial", axes, count, values)


def _sizes(axes: Iterable[Axis]) -> list[int]:
    """Those of the axes that vary, the smallest first."""
    return sorted(axis.size for axis in axes if axis.size > 1)


def _encode(column: list[Any]) -> tuple[list[int], list[Any]]:
    """Number the distinct values. Rows mostly share objects, so each object is compared once."""
    addresses = list(map(id, column))
    numbers: dict[Hashable, int] = {}
    code_at, values = {}, list[Any]()
    for address, value in dict(zip(addresses, column, strict=True)).items():
        code_at[address] = code = numbers.setdefault(_identity(value, 0), len(numbers))
        if code == len(values):
            values.append(value)
    return list(map(code_at.__getitem__, addresses)), values


def _identity(value: Any, depth: int) -> Hashable:
    """Equal for equal values. It never calls a user's `==`, which may raise or start a device."""
    kind: Any = type(value)
    if kind in _ATOMS or kind is range:
        return kind, value
    if kind in (float, complex):
        return kind, repr(value)
    if depth < _MAX_DEPTH:
        if issubclass(kind, (tuple, list)):
            return kind, tuple([_identity(part, depth + 1) for part in value])
        if kind is slice:
            return kind, _identity((value.start, value.stop, value.step), depth + 1)
        if kind in (set, frozenset, dict):
            parts = value.items() if kind is dict else value
            return kind, frozenset([_identity(part, depth + 1) for part in parts])
    return id(value)


def _combined(axes: Sequence[Axis]) -> list[int]:
    codes = axes[0].codes
    for axis in axes[1:]:
        if (size := axis.size) > 1:
            codes = [high * size + low for high, low in zip(codes, axis.codes, strict=True)]
    return codes


def _count(axes: Sequence[Axis]) -> int:
    """How many combinations of these axes occur."""
    if len(axes) < 2:
        return axes[0].size if axes else 1
    return len(set(_combined(axes)))


def _join(axes: Sequence[Axis]) -> Axis:
    if len(axes) == 1:
        return axes[0]
    combined = _combined(axes)
    numbers = {code: number for number, code in enumerate(dict.fromkeys(combined))}
    names = tuple(name for axis in axes for name in axis.names)
    return Axis(names, len(numbers), list(map(numbers.__getitem__, combined)))


def _split(columns: list[Axis], link: Link) -> list[Axis]:
    """More axes than there were lists would cut up the rows of one of the lists."""
    axes = _factor(columns)
    if len(_sizes(axes)) < 2:
        # A product with some rows filtered out has far more rows than its pairs need.
        axes = _merge_dependent(columns)
        sizes = _sizes(axes)
        if len(sizes) < 3 or _count(axes) < 2 * sizes[-1] * sizes[-2]:
            return [_join(columns)]
    return axes if len(axes) <= link.lists() else [_join(columns)]


def _factor(columns: list[Axis]) -> list[Axis]:
    """Axes whose full product is exactly the distinct rows."""
    if len(columns) < 2:
        return columns
    count = _count(columns)
    if prod(column.size for column in columns) == count:
        return columns
    constant = [column for column in columns if column.size == 1]
    varying = [column for column in columns if column.size > 1]
    group_of = list(range(len(varying)))
    for (i, one), (j, other) in combinations(enumerate(varying), 2):
        pairs = one.size * other.size
        if group_of[i] != group_of[j] and (pairs > count or _count([one, other]) < pairs):
            group_of = [group_of[i] if group == group_of[j] else group for group in group_of]
    groups = [
        _join([column for column, at in zip(varying, group_of, strict=True) if at == group])
        for group in dict.fromkeys(group_of)
    ]
    # Axes can be independent in pairs and still tied in threes.
    factors, tied = list[Axis](), list[Axis]()
    for axis in groups:
        others = [other for other in groups if other is not axis]
        independent = count % axis.size == 0 and axis.size * _count(others) == count
        (factors if independent else tied).append(axis)
    return factors + ([_join(tied)] if tied else []) + constant


def _merge_dependent(columns: list[Axis]) -> list[Axis]:
    """Join each parameter to a larger one that determines it."""
    axes: list[Axis] = []
    for column in sorted(columns, key=lambda column: -column.size):
        for index, axis in enumerate(axes):
            if column.size > 1 and _count([axis, column]) == axis.size:
                axes[index] = Axis(axis.names + column.names, axis.size, axis.codes)
                break
        else:
            axes.append(column)
    return axes
