"""Why a case fails: the misreading that its results match, and the fewest options that show it."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import monotonic

from ..planning.axes import INPUT, Case
from . import misreadings, statements
from .call import Arrays, Call, Expected, Rerun
from .executor import Observation
from .expected import expected_of
from .findings import ANY_FIGURE, Finding, KeysSeen
from .judge import judge, ratios
from .precision import TF32, Precision
from .suite import Suite
from .workload import Workload

COSTLIER = 4
"""Dropping a value may make a case larger. It may do so by this factor."""
SMALL_BYTES = 64e6
SECONDS = 30
"""For the explanation of one failure."""
_LIKE_TF32 = (
    "its errors are those of TF32 or float16, which the framework's precision setting does not "
    'allow. If they are meant, declare loose=["tf32"]'
)
_VALUES = (ANY_FIGURE, "True", "False", "None")


@dataclass(frozen=True)
class Diagnosis:
    misreading: str | None = None
    """It names the fault, and so holds wherever that shows."""
    statements: list[str] = field(default_factory=list)
    """These describe one call."""
    keys_seen: KeysSeen | None = None


class _OutOfTime(Exception):
    pass


class Budget:
    """The time in which an explanation may start further calls."""

    def __init__(self, seconds: float) -> None:
        self._until, self.ran_out = monotonic() + seconds, False

    def allows(self) -> bool:
        self.ran_out = monotonic() > self._until
        return not self.ran_out

    def on(self, run: Rerun) -> Rerun:
        def in_time(calls: Sequence[Call]) -> list[Arrays]:
            if not self.allows():
                raise _OutOfTime
            return run(calls)

        return in_time


def explain(
    workload: Workload,
    observation: Observation,
    expected: Mapping[str, Expected],
    precision: Precision,
    rerun: Rerun | None = None,
) -> Diagnosis:
    """Wrong results make wrong gradients, so gradients are spoken of only if those are right."""
    explaining = workload.operator.explaining
    plain = statements.decisively_wrong(observation.results, expected)
    wrong = plain or statements.decisively_wrong(observation.differentiated, expected)
    wrong = wrong or statements.decisively_wrong(observation.gradients, expected)
    misreading = (
        misreadings.met(workload, observation.results, expected, precision) if plain else None
    )
    read, seen = explaining.keys_seen, None
    if read and rerun and wrong and (plain or wrong.keys() <= observation.gradients.keys()):
        with suppress(_OutOfTime):
            seen = read(workload.calls, rerun, workload.unstacked(wrong)[0], precision)
    misses = {name: ratios(got, expected[name]) > 1 for name, got in observation.results.items()}
    each = zip(workload.calls, *map(workload.unstacked, (observation.results, misses)), strict=True)
    worst = max(each, key=lambda call: any(wrong.any() for wrong in call[2].values()))
    return Diagnosis(
        misreading or explaining.fault(*worst) or statements.multiples(wrong, expected),
        [*statements.of(workload, wrong, expected), *explaining.describe(*worst)],
        seen,
    )


def like_tf32(workload: Workload, observation: Observation) -> str | None:
    """For results that are outside their bounds."""
    coarse = expected_of(workload, Precision.of(workload.case["dtype"], TF32))
    return None if judge(workload, observation, coarse).findings else _LIKE_TF32


def rough_way(finding: Finding) -> tuple[str, ...]:
    """How a smaller case has to fail. An exception has the same words, but for sizes and values."""
    words = re.findall(r"\b[A-Za-z_]+\b", finding.gist) if finding.kind == "raised" else ()
    return finding.kind, finding.about, *(word for word in words if word not in _VALUES)


def reduce(case: Case, suite: Suite, fails: Callable[[Case], bool]) -> Case:
    """A case that still fails, from which no single value can be dropped.

    The smaller planned cases go first, because the run has their verdicts or will need them.
    """
    space = suite.space
    most_bytes = max(COSTLIER * suite.run_bytes(case), SMALL_BYTES)

    def chosen(case: Case) -> set[str]:
        return {value for axis, value in case.values.items() if value != space.defaults[axis]}

    def still_fails(candidate: Case) -> bool:
        return suite.run_bytes(candidate) <= most_bytes and fails(candidate)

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
