"""Why a case fails: the misreading that its results match, and the fewest options that show it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..planning.axes import INPUT, Case
from . import statements
from .executor import Observation
from .expected import expected_of
from .findings import Finding, KeysSeen
from .judge import ratios
from .operator import Arrays, Expected, Run
from .precision import Precision
from .suite import Suite
from .workload import Workload

COSTLIER = 4
"""Dropping a value such as `mha-one` makes a case larger. It may do so by this factor."""
SMALL_BYTES = 64e6


@dataclass(frozen=True)
class Diagnosis:
    misreading: str | None = None
    """It names the fault, and so holds wherever that shows."""
    statements: list[str] = field(default_factory=list)
    """These describe one call."""
    keys_seen: KeysSeen | None = None


def explain(
    workload: Workload,
    observation: Observation,
    expected: Mapping[str, Expected],
    precision: Precision,
    run: Run,
) -> Diagnosis:
    """Wrong results make wrong gradients, so gradients are spoken of only if those are right."""
    plain = statements.decisively_wrong(observation.results, expected)
    wrong = plain or statements.decisively_wrong(observation.differentiated, expected)
    wrong = wrong or statements.decisively_wrong(observation.gradients, expected)
    misreading = _misreading(workload, observation.results, expected, precision) if plain else None
    read, seen = workload.operator.keys_seen, None
    if read and wrong and (plain or wrong.keys() <= observation.gradients.keys()):
        seen = read(workload.calls, run, workload.unstacked(wrong)[0], precision)
    misses = {name: ratios(got, expected[name]) > 1 for name, got in observation.results.items()}
    each = zip(workload.calls, *map(workload.unstacked, (observation.results, misses)), strict=True)
    worst = max(each, key=lambda call: any(wrong.any() for wrong in call[2].values()))
    described = workload.operator.describe(*worst)
    return Diagnosis(
        misreading or statements.multiples(wrong, expected),
        [*statements.of(workload, wrong, expected), *described],
        seen,
    )


def _misreading(
    workload: Workload, plain: Arrays, expected: Mapping[str, Expected], precision: Precision
) -> str | None:
    """Names every known misreading whose own oracle the results meet, within its bounds."""
    wrong = {n: ratios(got, expected[n]) > statements.DECISIVE for n, got in plain.items()}
    matches = []
    for variants in zip(*map(workload.operator.misreadings, workload.calls), strict=True):
        calls = [call for _, call in variants]
        # One call decides against most misreadings, at a fraction of the cost of them all.
        first = workload.operator.oracle(calls[0], precision)
        if not _within(workload.unstacked(plain)[0], first):
            continue
        theirs = expected_of(replace(workload, calls=calls, differentiable=()), precision)
        explained = all(
            np.isfinite(theirs[name].bound[wrong[name]]).any()
            for name in plain
            if wrong[name].any()
        )
        if explained and _within(plain, theirs):
            matches.append(variants[0][0])
    return "matches the oracle when " + ", or when ".join(matches) if matches else None


def _within(results: Arrays, expected: Mapping[str, Expected]) -> bool:
    return all((ratios(got, expected[name]) <= 1).all() for name, got in results.items())


def rough_way(finding: Finding) -> tuple[str, ...]:
    """How a smaller case has to fail. An exception's later words may name the options."""
    words = re.findall(r"\b[A-Za-z_]+\b", finding.gist)[:6] if finding.kind == "raised" else ()
    return finding.kind, finding.about, *words


def reduce(case: Case, suite: Suite, fails: Callable[[Case], bool]) -> Case:
    """A case that still fails, from which no single value can be dropped.

    The smaller planned cases go first, because the run has their verdicts or will need them.
    """
    space = suite.space
    most_bytes = max(COSTLIER * suite.operator.run_bytes(suite.sizes(case)), SMALL_BYTES)

    def chosen(case: Case) -> set[str]:
        return {value for axis, value in case.values.items() if value != space.defaults[axis]}

    def still_fails(candidate: Case) -> bool:
        return suite.operator.run_bytes(suite.sizes(candidate)) <= most_bytes and fails(candidate)

    planned = [c for c in suite.plan.cases if chosen(c) < chosen(case)]
    case = next(filter(still_fails, sorted(planned, key=lambda c: len(chosen(c)))), case)
    shrunk = True
    while shrunk:
        shrunk = False
        # Dropping the input costs no compiling, so it goes first.
        for axis, default in sorted(space.defaults.items(), key=lambda item: item[0] != INPUT):
            values = {**case.values, axis: default}
            if case[axis] != default and space.can_run(values):
                candidate = replace(case, name=space.spell(values), values=values)
                if still_fails(candidate):
                    case, shrunk = candidate, True
    return case
