"""Why a case fails: the misreading that its results match, and the fewest options that show it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..contract.executor import Observation
from ..contract.operator import Arrays, Expected
from ..contract.precision import Precision
from ..contract.workload import Workload
from ..planning.axes import Case, Space
from .expected import expected_of
from .judge import ratios

DECISIVE = 4.0
"""A misreading is named only if the right answer is this many bounds away: results that are
merely a little imprecise lie near many answers."""


def explain(
    workload: Workload,
    observation: Observation,
    expected: Mapping[str, Expected],
    precision: Precision,
) -> str | None:
    """Names every known misreading whose own oracle the results meet, within its bounds."""
    plain = observation.results
    wrong = {name: ratios(got, expected[name]) > DECISIVE for name, got in plain.items()}
    if not any(elements.any() for elements in wrong.values()):
        return _scaled_gradients(observation.gradients, expected)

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


def _scaled_gradients(gradients: Arrays, expected: Mapping[str, Expected]) -> str | None:
    """Gradients that are right but for a constant factor."""
    factors = []
    for name in (name for name in expected if name in gradients):
        got, wanted = gradients[name].astype(np.float64), expected[name]
        if not np.isfinite(got).all() or got.size < 2 or ratios(got, wanted).max() <= DECISIVE:
            continue
        factor = (got * wanted.want).sum() / max((wanted.want**2).sum(), 1e-300)
        if not got.any():
            factors.append(f"{name} is zero")
        elif factor and ratios(got / factor, wanted).max() <= 1:
            factors.append(f"{name} is {factor:.3g} times the right one")
    return "; ".join(factors) or None


def reduce(
    case: Case, space: Space, planned: Sequence[Case], fails: Callable[[Case], bool]
) -> Case:
    """A case that still fails, from which no single value can be dropped.

    The smaller planned cases go first, because the run has their verdicts or will need them.
    """

    def chosen(case: Case) -> set[str]:
        return {value for axis, value in case.values.items() if value != space.defaults[axis]}

    smaller = sorted((c for c in planned if chosen(c) < chosen(case)), key=lambda c: len(chosen(c)))
    case = next(filter(fails, smaller), case)
    shrunk = True
    while shrunk:
        shrunk = False
        for axis, default in space.defaults.items():
            values = {**case.values, axis: default}
            if case[axis] != default and space.allows(values):
                candidate = Case(case.group, space.spell(values), values)
                if fails(candidate):
                    case, shrunk = candidate, True
    return case
