"""Checks rows against the definition of coverage. It shares no code with the generator."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from math import prod

from .constraints import Constraint

Cells = tuple[tuple[int, int], ...]
Options = dict[int, set[int]]
"""The values that each axis may still take."""
Rule = tuple[tuple[int, ...], list[tuple[int, ...]]]
"""Some axes, and the values that they may take together."""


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

    options = {axis: set(range(n)) for axis, n in enumerate(levels)}
    rules = _narrowed(options, [_written_out(rule, levels) for rule in constraints], set(options))

    @cache
    def can_meet(cells: Cells) -> bool:
        # Most tuples that cannot be hold a smaller one that cannot, which is soon known.
        smaller = combinations(cells, len(cells) - 1) if cells else ()
        if rules is None or not all(map(can_meet, smaller)):
            return False
        fixed = {axis: {value} & options[axis] for axis, value in cells}
        return all(fixed.values()) and _completes(options | fixed, rules, set(fixed))

    columns = [[row[axis] for row in valid] for axis in range(len(levels))]
    covered, missing = 0, []
    for axes in combinations(range(len(levels)), min(strength, len(levels))):
        seen = set(zip(*(columns[axis] for axis in axes), strict=True)) if axes else set(valid)
        covered += len(seen)
        for values in product(*(range(levels[axis]) for axis in axes)):
            if values not in seen and can_meet(cells := tuple(zip(axes, values, strict=True))):
                missing.append(cells)
    return Coverage(covered + len(missing), covered, tuple(missing), tuple(invalid))


def prove(
    levels: Sequence[int],
    strength: int,
    rows: Iterable[Sequence[int]],
    constraints: Sequence[Constraint],
) -> int:
    """How many tuples a plan's rows hold. It has to be all that the constraints allow."""
    proof = coverage(levels, strength, rows, constraints)
    if proof.missing or proof.invalid:
        raise AssertionError(f"the verifier rejects the plan: {proof}")
    return proof.covered


def _written_out(rule: Constraint, levels: Sequence[int]) -> Rule:
    every = product(*(range(levels[axis]) for axis in rule.scope))
    return rule.scope, [values for values in every if rule.allows(*values)]


def _narrowed(options: Options, rules: list[Rule], changed: set[int]) -> list[Rule] | None:
    """The rules that still bind, or None if one cannot be met. It drops the options they forbid."""
    while changed:
        narrowed, binding = set(), []
        for scope, allowed in rules:
            if touched := [(i, options[axis]) for i, axis in enumerate(scope) if axis in changed]:
                for i, values in touched:
                    allowed = [row for row in allowed if row[i] in values]
                if not allowed:
                    return None
                for axis, column in zip(scope, zip(*allowed, strict=True), strict=True):
                    if not options[axis] <= set(column):
                        options[axis] = options[axis].intersection(column)
                        narrowed.add(axis)
            binding.append((scope, allowed))
        rules, changed = binding, narrowed
    return [rule for rule in rules if len(rule[1]) < prod(len(options[a]) for a in rule[0])]


def _completes(options: Options, rules: list[Rule], changed: set[int]) -> bool:
    if not (binding := _narrowed(options, rules, changed)):
        return binding is not None
    # The axis with the fewest values left meets a contradiction soonest.
    undecided = (axis for scope, _ in binding for axis in scope if len(options[axis]) > 1)
    axis = min(undecided, key=lambda axis: len(options[axis]))
    return any(_completes({**options, axis: {v}}, binding, {axis}) for v in sorted(options[axis]))
