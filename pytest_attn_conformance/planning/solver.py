"""Which partial rows can be completed under the constraints, and how many full rows there are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from ..errors import SetupError
from .constraints import Constraint

Row = tuple[int, ...]

MAX_CONSTRAINT_COMBINATIONS = 100_000
MAX_DEAD_ENDS = 20_000
MAX_COUNTING_COMBINATIONS = 1_000_000


class Unsatisfiable(SetupError):
    def __init__(self) -> None:
        super().__init__("the constraints cannot be met: together they rule out every combination")


@dataclass(frozen=True)
class Table:
    """A constraint, written out as the combinations that it allows."""

    scope: tuple[int, ...]
    allowed: frozenset[Row]


def tabulate(levels: Sequence[int], constraints: Sequence[Constraint]) -> list[Table]:
    """Evaluate each constraint once on every combination, and drop those that forbid none."""
    tables = []
    for constraint in constraints:
        scope = constraint.scope
        if len(set(scope)) != len(scope) or not all(0 <= axis < len(levels) for axis in scope):
            raise SetupError(f"a constraint's scope must be distinct axes, not {scope}")
        size = prod(levels[axis] for axis in scope)
        if size > MAX_CONSTRAINT_COMBINATIONS:
            raise SetupError(
                f"a constraint spans {size:,} combinations and the limit is "
                f"{MAX_CONSTRAINT_COMBINATIONS:,}; split it into constraints on fewer axes"
            )
        combinations = product(*(range(levels[axis]) for axis in scope))
        allowed = frozenset(values for values in combinations if constraint.allows(*values))
        if not allowed:
            raise Unsatisfiable
        if len(allowed) < size:
            tables.append(Table(scope, allowed))
    return tables


def count_valid(levels: Sequence[int], constraints: Sequence[Constraint] = ()) -> int:
    """The exact number of valid rows, found by summing out one axis at a time."""
    try:
        factors = [(t.scope, dict.fromkeys(t.allowed, 1)) for t in tabulate(levels, constraints)]
    except Unsatisfiable:
        return 0

    def neighbours(axis: int) -> tuple[int, ...]:
        return tuple(sorted({a for scope, _ in factors if axis in scope for a in scope} - {axis}))

    remaining = list(range(len(levels)))
    while remaining:
        axis = min(remaining, key=lambda a: prod(levels[b] for b in neighbours(a)))
        remaining.remove(axis)
        others = neighbours(axis)
        axes = (*others, axis)
        if prod(levels[a] for a in axes) > MAX_COUNTING_COMBINATIONS:
            raise SetupError(
                f"the constraints tie more than {MAX_COUNTING_COMBINATIONS:,} combinations "
                "together, too many to count"
            )
        joined = [([axes.index(a) for a in s], counts) for s, counts in factors if axis in s]
        summed: dict[Row, int] = {}
        for values in product(*(range(levels[a]) for a in axes)):
            ways = prod(counts.get(tuple([values[i] for i in at]), 0) for at, counts in joined)
            summed[values[:-1]] = summed.get(values[:-1], 0) + ways
        factors = [factor for factor in factors if axis not in factor[0]] + [(others, summed)]
    return prod(counts.get((), 0) for _, counts in factors)


class Solver:
    """Backtracking with arc consistency. A domain is a bit mask of an axis's remaining values."""

    def __init__(self, levels: Sequence[int], constraints: Sequence[Constraint]) -> None:
        self._tables = tabulate(levels, constraints)
        self._watchers = [
            [i for i, table in enumerate(self._tables) if axis in table.scope]
            for axis in range(len(levels))
        ]
        self._supports = [_supports(table, levels) for table in self._tables]
        self._narrowed: dict[tuple[int, Row], Row] = {}
        self._known: dict[tuple[tuple[int, int], ...], bool] = {}
        self._dead_ends = 0
        self._linked: list[Row] = [(axis,) for axis in range(len(levels))]
        for table in self._tables:
            merged = tuple(sorted({other for axis in table.scope for other in self._linked[axis]}))
            for axis in merged:
                self._linked[axis] = merged
        self._domains = [(1 << size) - 1 for size in levels]
        if not self._propagate(self._domains, set(range(len(self._tables)))) or not all(
            self._solved(self._domains, axes) for axes in sorted(set(self._linked))
        ):
            raise Unsatisfiable

    def constrains(self, axis: int) -> bool:
        return bool(self._watchers[axis])

    def accepts(self, row: Sequence[int], axis: int, value: int) -> bool:
        """Whether a valid row stays valid when one cell changes."""
        for index in self._watchers[axis]:
            table = self._tables[index]
            if tuple([value if a == axis else row[a] for a in table.scope]) not in table.allowed:
                return False
        return True

    def can_add(self, cells: Mapping[int, int], axis: int, value: int) -> bool:
        """Whether a partial row that has a valid completion keeps one with a further cell."""
        if not self._watchers[axis]:
            return True
        linked = self._linked[axis]
        key = tuple([(a, cells.get(a, value)) for a in linked if a == axis or a in cells])
        if key not in self._known:
            domains = self._with(key)
            self._known[key] = bool(domains and self._solved(domains, linked))
        return self._known[key]

    def completion(self, cells: Mapping[int, int]) -> list[int] | None:
        """A valid row with these cells, if there is one. It prefers each axis's first values."""
        if (domains := self._with(tuple(cells.items()))) is None:
            return None
        row = _lowest(domains)
        if all(tuple([row[a] for a in table.scope]) in table.allowed for table in self._tables):
            return row
        solved = self._solved(domains, range(len(domains)))
        return solved and _lowest(solved)

    def _with(self, cells: Sequence[tuple[int, int]]) -> list[int] | None:
        """The domains that these cells leave, unless one runs out."""
        domains = list(self._domains)
        for axis, value in cells:
            domains[axis] &= 1 << value
        pending = {index for axis, _ in cells for index in self._watchers[axis]}
        return domains if self._propagate(domains, pending) else None

    def _solved(self, domains: list[int], axes: Sequence[int]) -> list[int] | None:
        stack = [(domains, set[int]())]
        while stack:
            domains, pending = stack.pop()
            if not self._propagate(domains, pending):
                self._dead_ends += 1
                if self._dead_ends > MAX_DEAD_ENDS:
                    raise SetupError(
                        f"the constraints are too intricate: no answer after {MAX_DEAD_ENDS:,} "
                        "dead ends. Merge axes that depend on each other into one"
                    )
                continue
            undecided = [a for a in axes if domains[a] & (domains[a] - 1)]
            if not undecided:
                return domains
            axis = min(undecided, key=lambda a: domains[a].bit_count())
            lowest = domains[axis] & -domains[axis]
            for domain in (domains[axis] ^ lowest, lowest):
                branch = list(domains)
                branch[axis] = domain
                stack.append((branch, set(self._watchers[axis])))
        return None

    def _propagate(self, domains: list[int], pending: set[int]) -> bool:
        """Remove the values that some constraint cannot support; False if an axis runs out."""
        while pending:
            index = pending.pop()
            scope = self._tables[index].scope
            key = index, tuple([domains[axis] for axis in scope])
            if key not in self._narrowed:
                self._narrowed[key] = _narrow(self._supports[index], key[1])
            for axis, domain in zip(scope, self._narrowed[key], strict=True):
                if not domain:
                    return False
                if domain != domains[axis]:
                    domains[axis] = domain
                    pending.update(self._watchers[axis])
        return True


def _lowest(domains: Sequence[int]) -> list[int]:
    return [(domain & -domain).bit_length() - 1 for domain in domains]


def _supports(table: Table, levels: Sequence[int]) -> list[list[int]]:
    """For each axis of the scope and each value, a bit mask of the combinations that hold it."""
    masks = [
        [bytearray(len(table.allowed) // 8 + 1) for _ in range(levels[a])] for a in table.scope
    ]
    for number, values in enumerate(table.allowed):
        for by_value, value in zip(masks, values, strict=True):
            by_value[value][number >> 3] |= 1 << (number & 7)
    return [[int.from_bytes(mask, "little") for mask in by_value] for by_value in masks]


def _narrow(supports: list[list[int]], domains: Row) -> Row:
    live = -1
    for by_value, domain in zip(supports, domains, strict=True):
        live &= sum(mask for value, mask in enumerate(by_value) if domain >> value & 1)
    return tuple(
        sum(1 << value for value, mask in enumerate(by_value) if mask & live)
        for by_value in supports
    )
