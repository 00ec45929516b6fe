"""A `paths` case: the programs to check on both sides of the function's own thresholds."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial

from ..planning.axes import INPUT, Case
from ..planning.plan import from_recipe
from .checker import Checker
from .executor import Branches
from .operator import Sweep
from .suite import Suite
from .thresholds import Line, Threshold

MOST_PROGRAMS = 24
RUN_SHARE, BRIEF_RUN_SHARE = 16, 256
"""Of the memory limit, for a function that cannot be traced and so is run at each size. The second
is for the programs with a single dtype or option, of which there are many."""
ENOUGH_CALLS = 4_000_000
"""Of Python functions, along one size. Past that, single dtypes and options are not searched."""
_SLOW = "tracing is slow, so some dtypes and options were searched for thresholds only together"
_TOO_MUCH = "tracing takes too long, or too much memory"


class Why(IntEnum):
    """What a program would show, the most needed first."""

    THRESHOLD = 0
    PATH = 1
    DTYPE = 2
    OPTIONS = 3
    BELOW = 4
    """The lower side for a dtype or for options. Other cases are likely to take that path."""


@dataclass
class Paths:
    programs: list[Case] = field(default_factory=list)
    thresholds: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left unchecked."""


def search(checker: Checker, case: Case) -> Paths:
    suite, found = checker.suite, Paths()
    plain, *others = suite.operator.sizing.variants
    own = suite.declaration.tunings | suite.declaration.added
    tuned = [value for values in own.values() for value in values]
    rows = filter(None, (from_recipe(suite.space, recipe) for recipe in (plain, *tuned, *others)))
    by_name = {suite.space.spell(row): row for row in rows}
    variants = [Case(case.group, name, row) for name, row in by_name.items()]
    wanted: list[tuple[Why, Case]] = []
    for sweep in suite.operator.sizing.sweeps(case[INPUT].rpartition("-")[2], suite.declaration):
        wanted += _wanted(checker, sweep, variants, found) if sweep.sizes else []
    _choose(checker, sorted(wanted, key=lambda item: item[0]), found)
    return found


def _within(checker: Checker, sweep: Sweep, usual: Case, share: int) -> Sweep:
    suite, limit = checker.suite, checker.settings.memory_limit * 1e9 / share

    def too_large(size: int) -> bool:
        return suite.run_bytes(_point(suite, sweep, usual, size)) > limit

    if checker.executor.traces:
        return sweep
    return replace(
        sweep, sizes=sweep.sizes[: max(bisect_left(sweep.sizes, True, key=too_large), 1)]
    )


def _branches(checker: Checker, case: Case) -> Branches | None:
    found = checker.executor.branches(checker.workload(case))
    checker.device.require(f"the call {case.input if case.at else case.name}")
    return found


def _repeats(checker: Checker, variants: list[Case]) -> list[Case]:
    """Those that take the very path of an earlier one in their dtype, but for the last two."""
    if checker.repeated_variants is None:
        checker.repeated_variants, seen = [], set[Hashable]()
        for variant in variants[:-2]:
            checker.executor.forget_traces()
            if found := _branches(checker, variant):
                path = variant["dtype"], found.ending, frozenset(found.steps.items())
                checker.repeated_variants += [variant] * (path in seen)
                seen.add(path)
    return checker.repeated_variants


def _wanted(
    checker: Checker, sweep: Sweep, variants: list[Case], found: Paths
) -> Iterator[tuple[Why, Case]]:
    known: set[Threshold] = set()
    general: list[Threshold] = []
    met: set[Hashable] = set()

    def is_new(*what: Hashable) -> bool:
        new = not met.issuperset(what)
        met.update(what)
        return new

    far, near = (_within(checker, sweep, variants[0], n) for n in (RUN_SHARE, BRIEF_RUN_SHARE))
    if near.sizes != sweep.sizes:
        found.notes.append(
            f"thresholds were sought up to {sweep.label} = {far.sizes[-1]:,}, and for single "
            f"options up to {near.sizes[-1]:,}, as --attn-memory-limit allows"
        )
    repeats = _repeats(checker, variants)
    checker.executor.forget_traces()
    calls = 0
    for variant in variants:
        if not known and variant in repeats:
            continue
        if calls > ENOUGH_CALLS and variant not in variants[-2:]:
            if _SLOW not in found.notes:
                found.notes.append(_SLOW)
            continue
        point = partial(_point, checker.suite, sweep, variant)
        line = _line(checker, far if variant in (variants[0], *variants[-2:]) else near, variant)
        # Most programs change where an earlier one did, and a few traces show that.
        line.visit([*line.ends, *(size for t in known for size in (t.below, t.above))])
        sides = {(site, *side) for site, *both in line.changes() for side in both}
        thresholds = []
        if variant is variants[0] or not sides <= met or (line.too_long and is_new("too long")):
            line.visit(line.ladder)
            thresholds = line.thresholds()
            met.update((site, n, way) for n, p in line.paths.items() for site, way in p.items())
            if line.too_long and is_new("too long", "noted"):
                at = f"{sweep.label} = {line.too_long:,}"
                found.notes.append(f"no threshold was sought from {at} on: {_TOO_MUCH}")

        calls += line.calls
        if variant is variants[0]:
            general = thresholds  # They count in every program, where a cache may hide the branch.
        paths = line.paths
        for threshold in dict.fromkeys([*thresholds, *sorted(known, key=lambda t: t.below)]):
            below, above = (paths.get(size) for size in (threshold.below, threshold.above))
            if below is None or above is None or (below == above and threshold not in general):
                continue
            reasons = {
                Why.THRESHOLD: threshold not in known,
                Why.PATH: is_new(*(below.items() ^ above.items())),
                Why.DTYPE: is_new((threshold, variant["dtype"])),
                Why.OPTIONS: variant in variants[-2:],
            }
            if threshold not in known:
                known.add(threshold)
                found.thresholds.append(_describe(sweep, threshold, variant, variants[0]))
            for why in [why for why, holds in reasons.items() if holds][:1]:
                yield why, point(threshold.above)
                yield why if why <= Why.PATH else Why.BELOW, point(threshold.below)

        # Two conditions together, such as a long sequence and no remainder, are a path too.
        varying = {site for site, *_ in line.changes()}
        beside = {size for t in known for size in (t.below, t.above)}
        for size in sorted(paths, key=lambda size: size not in beside) if thresholds else ():
            path = frozenset((site, paths[size].get(site)) for site in varying)
            if is_new(path) and size not in beside:
                yield Why.PATH, point(size)


def _line(checker: Checker, sweep: Sweep, variant: Case) -> Line:
    suite, workload = checker.suite, checker.workload(variant)
    point = partial(_point, suite, sweep, variant)

    def trace(size: int, fresh: bool) -> Branches | None:
        if fresh:
            checker.executor.forget_traces()
        if checker.executor.traces:
            return checker.executor.branches(workload.resized(point(size).sizes))
        return _branches(checker, point(size))

    return Line(sweep.sizes, trace, lambda size: suite.space.claims(point(size).values))


def _point(suite: Suite, sweep: Sweep, variant: Case, size: int) -> Case:
    sizes = sweep.at(suite.sizes(variant), size)
    values = {**variant.values, **suite.operator.sizing.size_values(sizes, suite.declaration)}
    return Case(variant.group, suite.space.spell(values), values, sizes, f"{sweep.label}={size}")


def _describe(sweep: Sweep, threshold: Threshold, variant: Case, usual: Case) -> str:
    options = [value for axis, value in variant.values.items() if value != usual[axis]]
    details = ", ".join(filter(None, [threshold.place, "+".join(options)]))
    return f"{sweep.label} = {threshold.below:,}|{threshold.above:,}" + f" ({details})" * bool(
        details
    )


def _choose(checker: Checker, wanted: list[tuple[Why, Case]], found: Paths) -> None:
    """Each within the memory limit, and all together within twice that, which bounds the time."""
    limit, evidence = checker.settings.memory_limit, checker.evidence
    within = f"--attn-memory-limit={limit:g}"
    if evidence.level != "device" and evidence.backend in ("splash", "pallas"):
        # The interpreter's time grows with the square of a call's size.
        limit, within = limit / 8, f"an eighth of {within}, in the Pallas interpreter"
    left, chosen = 2 * limit, dict[str, Case]()
    too_large: dict[str, float] = {}
    too_many, in_part = [], []
    for why, point in wanted:
        size = checker.suite.operator.sizing.run_bytes(point.sizes) / 1e9
        if point.input in chosen:
            continue
        if size <= min(limit, left) and len(chosen) < MOST_PROGRAMS:
            chosen[point.input] = point
            left -= size
        elif why <= Why.PATH and size > limit:
            too_large.setdefault(point.at, size)
        elif why <= Why.PATH:
            too_many.append(point.at)
        elif point.at not in (*too_large, *too_many):
            in_part.append(point.at)
    found.programs = list(chosen.values())
    if too_large:
        sizes = ", ".join(f"{at} ({size:,.1f} GB)" for at, size in too_large.items())
        found.notes.append(f"too large to check within {within}: {sizes}")
    for what, places in (
        ("too many paths to check them all", too_many),
        ("not every dtype and option was checked", in_part),
    ):
        if places:
            found.notes.append(f"{what} at {', '.join(dict.fromkeys(places))}")
