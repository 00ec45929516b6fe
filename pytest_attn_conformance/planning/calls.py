"""Which calls each test makes after its own. That depends on what a call costs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import cycle

from .axes import INPUT, Case, Space
from .constraints import Constraint
from .factors import Factors, Row
from .grid import grid_triples
from .patterns import parse
from .plan import Plan
from .triples import cover_triples


class Pace(IntEnum):
    """The quickest first."""

    EAGER = 0
    """Every call is cheap, so the values vary from call to call."""
    COMPILED = 1
    """A call is cheap once it has a program, so each program gets the hard inputs."""
    INTERPRETED = 2
    """No call is cheap, so a hard input meets each value about once."""


@dataclass(frozen=True)
class Calls:
    inputs: Mapping[str, set[str]] = field(default_factory=dict)
    """By name, the cases that leave out some hard inputs, with those that they keep."""
    varied: Mapping[str, list[Case]] = field(default_factory=dict)
    """By the name of the case that makes them."""
    triples: int = 0
    """How many those hold."""


def plan_calls(space: Space, plan: Plan, pace: Pace) -> Calls:
    """A case makes its calls at every higher level too, so a known failure holds there."""
    later = [case for case in plan.cases if case.name not in plan.smoke | plan.thorough]
    hosts = [case for case in later if case.group == "pairs"]
    sized = [case for case in hosts if space.is_about_sizes(case)]
    if pace is Pace.INTERPRETED:
        met: set[tuple[str, str]] = set()
        first = [case for case in plan.cases if case.name in plan.smoke]
        # A real model's sizes cost ten small calls, and the later cases have their classes.
        alone = {case.name: set[str]() for case in first if space.is_about_sizes(case)}
        first = [case for case in first if case.name not in alone]
        calls = Calls(alone | _thinned(space, first, met) | _thinned(space, later, met))
    elif pace is Pace.COMPILED or not hosts:
        calls = Calls(_thinned(space, sized, set()))
    else:
        (small, some), (large, more) = _small_triples(space, plan.doomed), grid_triples(space)
        # The varied calls hold all that the hard inputs would add to these.
        inputs = {case.name: set[str]() for case in hosts} | _thinned(space, sized, set())
        calls = Calls(inputs, _shared_out(space, [*small, *large], hosts), some + more)
    return replace(calls, inputs={}) if plan.level == "thorough" else calls


def _thinned(space: Space, cases: Sequence[Case], met: set[tuple[str, str]]) -> dict[str, set[str]]:
    """Each hard input in so few of the cases that it still meets every value, or class of sizes.

    It adds to `met` the pairs of a value and an input that it plans.
    """

    def classes(case: Case) -> Iterator[str]:
        for axis in space.axes:
            value = case[axis.name]
            if value in (*axis.values, *axis.sized):
                names = space.grid.classes.get(value, [value])
                yield from (f"{axis.name} {n} {name}" for n, name in enumerate(names))

    held = {case.name: set(classes(case)) for case in cases}
    kept: dict[str, set[str]] = {name: set() for name in held}
    takers = defaultdict(list)
    for case in cases:
        for run in space.on_each_input(case)[1:]:
            takers[run[INPUT]].append(case.name)
    for hard, names in takers.items():
        left = {value for name in names for value in held[name] if (value, hard) not in met}
        met.update((value, hard) for value in left)
        while left:
            best = max(names, key=lambda name: (len(held[name] & left), -len(kept[name])))
            kept[best].add(hard)
            left -= held[best]
    return kept


def _small_triples(space: Space, doomed: Sequence[str]) -> tuple[list[Row], int]:
    """Of the paired values and the hard inputs. Where it can, a triple meets where it shows."""
    choices = {axis.name: axis.values for axis in space.axes if len(axis.values) > 1}
    choices[INPUT] = (space.defaults[INPUT], *space.hard_inputs)
    factors = Factors(space, choices, {})
    if len(factors.levels) < 3:
        return [], 0
    rules = list(_rules(factors))
    avoiding = list(map(factors.ruling_out, (*doomed, *space.hiding)))
    rounds = [rules + avoiding, rules + avoiding[: len(doomed)], rules]
    rows = list(factors.decoded(cover_triples(factors.levels, rounds), space.can_run))
    return rows, factors.proven(3, rows, rules)


def _rules(factors: Factors) -> Iterator[Constraint]:
    """`Space.allows` and `Space.takes_input`, in parts that each read few axes."""
    space, ordinary = factors.space, {INPUT: factors.space.defaults[INPUT]}

    def forbidden(text: str) -> Constraint:
        axes = [axis for axis in factors.mentioned(text) if axis != INPUT]
        return factors.constraint(axes, lambda row: not space.matches_any([text], row | ordinary))

    def needed(hard: str, text: str) -> Constraint:
        return factors.constraint(
            [INPUT, *factors.mentioned(text)],
            lambda row: row[INPUT] != hard or Case("", "", row | ordinary).has(text),
        )

    def declined(text: str) -> Constraint:
        def allows(row: Row) -> bool:
            milder = row | {INPUT: space.harder_than.get(row[INPUT], row[INPUT])}
            return not (space.matches_any([text], row) or space.matches_any([text], milder))

        milder = [INPUT] * any(map(parse(text).mentions, space.harder_than.values()))
        return factors.constraint([*milder, *factors.mentioned(text)], allows)

    yield from map(forbidden, space.forbidden)
    yield from (
        needed(hard, space.inputs[hard]) for hard in space.hard_inputs if space.inputs[hard]
    )
    yield from map(declined, space.declined)


def _shared_out(space: Space, rows: Iterable[Row], hosts: Sequence[Case]) -> dict[str, list[Case]]:
    """In turn, among the cases with a call's dtype and transform if there are any."""
    alike = defaultdict(list)
    for host in hosts:
        alike[host["dtype"], host["transform"]].append(host)
    turns, anyone = {kind: cycle(cases) for kind, cases in alike.items()}, cycle(hosts)
    calls = defaultdict(list)
    for name, row in {space.spell(row): row for row in rows}.items():
        host = next(turns.get((row["dtype"], row["transform"]), anyone))
        calls[host.name].append(Case("pairs", name, row, varied=True))
    return dict(calls)
