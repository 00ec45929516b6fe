"""From a space to its cases: each value alone, the named cases, then rows for the missing pairs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, product

from ..errors import SetupError
from .axes import GROUPS, INPUT, Axis, Case, Space
from .constraints import Constraint
from .covering import count_valid, cover
from .factors import Row
from .grid import grid_rows
from .patterns import parse
from .verify import coverage, prove

SMOKE_CASES = 12


@dataclass(frozen=True)
class Plan:
    cases: tuple[Case, ...]
    product: int
    """How many cases the cartesian product of the paired values would have."""
    varied: Mapping[str, tuple[str, ...]]
    """The paired values of each axis that has several."""
    pairs: int
    """How many pairs of those some case could hold."""
    input_pairs: frozenset[tuple[str, str]]
    """The pairs of one of those values and a hard input that the whole plan holds."""
    level: str
    smoke: frozenset[str]
    """The names of the cases that the smoke level has."""
    thorough: frozenset[str]
    """The names of those that only the thorough level has."""
    doomed: tuple[str, ...]


def plan(
    space: Space,
    level: str = "standard",
    doomed: Sequence[str] = (),
    options: Sequence[Sequence[str]] = (),
    compiled: bool = False,
) -> Plan:
    """Each level's cases are among the next one's.

    A case that matches a `doomed` pattern is known to fail, and so vouches for none of its pairs.
    It stays in the plan, and further rows cover those pairs without it. Even the smoke level has
    one of the values of each of the `options`. If each case is `compiled`, fewer values run alone.
    """
    for axis in space.axes:
        if not axis.values:
            raise SetupError(f"the declaration leaves no case: no {axis.name} is claimed")
    levels, constraints = _model(space, space.axes)
    size = count_valid(levels, constraints)
    if not size:
        raise SetupError("the declaration leaves no case: every combination is unsupported")

    cases: dict[str, Case] = {}

    def add(group: str, rows: Iterable[Row | None]) -> None:
        for row in filter(None, rows):
            name = space.spell(row)
            cases.setdefault(name, Case(group, name, row))

    add("core", [nearest(space, {})])
    for axis in space.axes:
        add(axis.group, (nearest(space, {axis.name: value}) for value in axis.values[1:]))
    repeats = set(_repeats(cases.values(), doomed, options) if compiled else ())
    wanted = {"", *space.leading, *space.always, *chain(*space.named.values())}
    by_recipe = {recipe: from_recipe(space, recipe) for recipe in wanted}
    for group, recipes in space.named.items():
        add(group, map(by_recipe.__getitem__, recipes))
    named = set(map(space.spell, filter(None, by_recipe.values())))
    for name in repeats - named:
        del cases[name]
    for avoided in dict.fromkeys([space.hiding, (), tuple(doomed)]):
        detour = replace(space, forbidden=(*space.forbidden, *avoided))
        if count_valid(*_model(detour, space.axes)):
            add("pairs", _completing(detour, 2, cases.values()))
    add("pairs", sized := grid_rows(space))
    if doomed:
        add("pairs", grid_rows(space, doomed, sized))
    standard = dict(cases)
    if level == "thorough":
        add("pairs", _completing(space, 3, standard.values()))

    paired = {axis.name: axis.values for axis in space.axes}
    rows = indexed(paired, [case.values for case in cases.values()])
    prove(levels, 3 if level == "thorough" else 2, rows, constraints)

    # An axis with one value would add pairs that say nothing, and flatter the share covered.
    varied = [axis for axis in space.axes if len(axis.values) > 1]
    levels = [len(axis.values) for axis in varied]
    rows = indexed(values := {a.name: a.values for a in varied}, [c.values for c in cases.values()])
    pairs = coverage(levels, 2, rows).covered if len(varied) > 1 else 0
    ordered = _ordered(space, cases)
    smoke = _smoke(space, [c for c in ordered if c.name in standard], doomed, options)
    runs = [run.values for case in ordered for run in space.on_each_input(case)]
    held = input_pairs(values, space.inputs, runs)
    first = frozenset(case.name for case in smoke)
    # A case with many values, or a corner, fails more often than a value alone.
    rest = sorted((c for c in ordered if c.name not in first), key=lambda c: -GROUPS.index(c.group))
    chosen = smoke if level == "smoke" else (*smoke, *rest)
    last = frozenset(cases.keys() - standard)
    return Plan(chosen, size, values, pairs, held, level, first, last, tuple(doomed))


def _repeats(
    cases: Iterable[Case], doomed: Sequence[str], options: Sequence[Sequence[str]]
) -> Iterator[str]:
    """Those that pass just the options of an earlier one. The pairs hold all that they add."""
    met = set()
    for case in cases:
        held = set(case.values.values())
        passed = case["transform"], *(held.isdisjoint(values) for values in options)
        if passed in met:
            yield case.name
        elif not any(map(case.has, doomed)):
            met.add(passed)


def _smoke(
    space: Space, cases: Sequence[Case], doomed: Sequence[str], options: Sequence[Sequence[str]]
) -> tuple[Case, ...]:
    always = [from_recipe(space, recipe) for recipe in space.always]
    chosen = [case for n, case in enumerate(cases) if n < SMOKE_CASES or case.values in always]

    def holds(case: Case, values: Sequence[str]) -> bool:
        return not set(values).isdisjoint(case.values.values())

    def risk(case: Case) -> tuple[bool, int, int]:
        """That it shows nothing of an option. A second one may hide it, or be declined."""
        doubts = sum(map(case.has, space.uncertain)) + space.is_about_sizes(case)
        return any(map(case.has, doomed)), doubts, sum(holds(case, values) for values in options)

    for values in options:
        passing = [case for case in (*chosen, *cases) if holds(case, values)]
        chosen += [min(passing, key=risk)] if passing else []
    return tuple(case for case in cases if case in chosen)


def input_pairs(
    axes: Mapping[str, Sequence[str]], hard: Collection[str], rows: Iterable[Mapping[str, str]]
) -> frozenset[tuple[str, str]]:
    """The pairs of a value on these axes and a hard input that these rows hold."""
    rows = (row for row in rows if row[INPUT] in hard)
    return frozenset((row[a], row[INPUT]) for row in rows for a in axes if row[a] in axes[a])


def indexed(
    axes: Mapping[str, Sequence[str]], rows: Iterable[Mapping[str, str]]
) -> list[tuple[int, ...]]:
    """Rows as value indices. One with a rare value on these axes counts for no pair."""
    return [
        tuple(values.index(row[name]) for name, values in axes.items())
        for row in rows
        if all(row[name] in values for name, values in axes.items())
    ]


def nearest(space: Space, fixed: Mapping[str, str]) -> Row | None:
    """The allowed row with these values that leaves the fewest other axes off their default."""
    row = {**space.defaults, **fixed}
    if space.allows(row):
        return row
    patterns = [parse(text) for text in space.forbidden]
    free = [
        axis
        for axis in space.axes
        if axis.name not in fixed and any(p.mentions(v) for p in patterns for v in axis.values)
    ]
    # Any number of axes may have to leave their default, as when several keywords are required.
    broken = (p for p in patterns if p.matches(row.values()))
    named = [[axis for axis in space.axes if any(map(p.mentions, axis.every))] for p in broken]
    forced = [axis for axis in free if [axis] in named]
    for count in (0, 1, 2):
        for more in combinations([axis for axis in free if axis not in forced], count):
            axes = [axis for axis in free if axis in (*forced, *more)]
            for values in product(*(axis.values[1:] for axis in axes)):
                changed = {**row, **{a.name: v for a, v in zip(axes, values, strict=True)}}
                if space.allows(changed):
                    return changed
    return None


def from_recipe(space: Space, recipe: str) -> Row | None:
    """The row of a named case, or None if it needs something unclaimed."""
    fixed: Row = {}
    for part in sorted(filter(None, recipe.split("+")), key=lambda part: part.startswith("?")):
        for value in (space.stand_ins.get(v, v) for v in part.removeprefix("?").split("|")):
            if value in space.axis_of and nearest(space, {**fixed, space.axis_of[value]: value}):
                fixed[space.axis_of[value]] = value
                break
        else:
            if not part.startswith("?"):
                return None
    return nearest(space, fixed)


def _completing(space: Space, strength: int, cases: Iterable[Case]) -> Iterator[Row]:
    every = {axis.name: axis.values for axis in space.axes}
    axes = [axis for axis in space.axes if axis.name not in space.idle]
    rows = (case.values for case in cases if indexed(every, [case.values]))
    given = indexed({axis.name: axis.values for axis in axes}, filter(space.allows, rows))
    levels, constraints = _model(space, axes)
    for row in cover(levels, strength, constraints, given):
        yield space.defaults | {
            axis.name: axis.values[i] for axis, i in zip(axes, row, strict=True)
        }


def _model(space: Space, axes: Sequence[Axis]) -> tuple[list[int], list[Constraint]]:
    """Levels and constraints over these axes, with every other axis at its default."""

    def constraint(text: str) -> Constraint | None:
        pattern = parse(text)
        scope = [i for i, axis in enumerate(axes) if any(map(pattern.mentions, axis.values))]
        refused = {
            row
            for row in product(*(range(len(axes[i].values)) for i in scope))
            for chosen in [
                {axes[i].name: axes[i].values[v] for i, v in zip(scope, row, strict=True)}
            ]
            if pattern.matches({**space.defaults, **chosen}.values())
        }
        if not refused:
            return None
        if not scope:
            return Constraint((0,), lambda _: False)
        return Constraint(tuple(scope), lambda *row: row not in refused)

    return [len(axis.values) for axis in axes], list(filter(None, map(constraint, space.forbidden)))


def _ordered(space: Space, cases: dict[str, Case]) -> tuple[Case, ...]:
    rows = filter(None, (from_recipe(space, recipe) for recipe in ("", *space.leading)))
    first = {name: cases[name] for name in map(space.spell, rows) if name in cases}
    rest = [case for name, case in cases.items() if name not in first]
    return (*first.values(), *sorted(rest, key=lambda case: GROUPS.index(case.group)))
