"""Names the misreading of the contract that wrong results are the right answer to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..errors import SetupError
from .call import Arrays, Call, Expected
from .expected import expected_of
from .judge import ratios
from .precision import Precision
from .statements import DECISIVE
from .workload import Workload

FITTING_STEPS = 10

Candidate = tuple[str, Sequence[Call]]
"""What completes "matches the oracle when", and the calls that the function then answers."""


def met(
    workload: Workload, results: Arrays, expected: Mapping[str, Expected], precision: Precision
) -> str | None:
    """Every known misreading whose own oracle the results meet, within its bounds."""
    operator, first = workload.operator, workload.unstacked(results)[0]
    calls = [replace(call, cotangents={}) for call in workload.calls]
    wrong = {name: ratios(got, expected[name]) > DECISIVE for name, got in results.items()}

    def fits(calls: Sequence[Call]) -> bool:
        # One call decides against most misreadings, at a fraction of the cost of them all.
        try:
            if not _within(first, operator.oracle(calls[0], precision)):
                return False
            theirs = expected_of(replace(workload, calls=calls, differentiable=()), precision)
        except SetupError:  # What the user declared need not be defined for a misread call.
            return False
        judged = (np.isfinite(theirs[n].bound[at]).any() for n, at in wrong.items() if at.any())
        return all(judged) and _within(results, theirs)

    def of_one(call: Call) -> Iterable[tuple[str, Call]]:
        own = operator.explaining.misreadings
        return own(call) if own else call.ignoring(operator.contract.keywords)

    def listed() -> Iterator[Candidate]:
        for variants in zip(*map(of_one, calls), strict=True):
            yield variants[0][0], [call for _, call in variants]

    def fitted() -> Iterator[Candidate]:
        for name, stated in operator.explaining.factors(calls[0]).items():
            if stated and (value := _fit(workload, calls[0], name, stated, first, precision)):
                digits = int(np.clip(2 - np.log10(abs(value / stated - 1) + 1e-9), 3, 7))
                text = f"{name} is about {value:.{digits}g}, not {stated:.{digits}g}"
                yield text, [call.with_options(**{name: value}) for call in calls]

    for candidates in (listed(), fitted()):
        if matches := [text for text, calls in candidates if fits(calls)]:
            return "matches the oracle when " + ", or when ".join(matches)
    return None


def _within(results: Arrays, expected: Mapping[str, Expected]) -> bool:
    return all((ratios(got, expected[name]) <= 1).all() for name, got in results.items())


def _fit(
    workload: Workload, call: Call, option: str, stated: float, got: Arrays, precision: Precision
) -> float | None:
    """The value that brings the first result nearest, by secant steps on its logarithm."""
    name, oracle = next(iter(got)), workload.operator.oracle
    right = oracle(call, precision)[name]
    judged = np.isfinite(right.bound)
    target = got[name].astype(np.float64)[judged]
    power, answer, step = 0.0, right.want[judged], 0.05
    for _ in range(FITTING_STEPS):
        moved = call.with_options(**{option: stated * np.exp(power + step)})
        further = oracle(moved, precision)[name].want[judged]
        power, slope, answer = power + step, (further - answer) / step, further
        step = float(np.clip((target - answer) @ slope / (slope @ slope), -1, 1))
        if not abs(step) > 1e-3 * np.linalg.norm(target - answer) / np.linalg.norm(slope) + 1e-8:
            break
    return float(stated * np.exp(power + step)) if np.isfinite(step) else None
