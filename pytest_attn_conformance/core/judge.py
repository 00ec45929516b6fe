"""Compares what an executor observed with what the oracle expects, and says where they differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .call import Arrays, Expected
from .executor import Observation
from .findings import DIFFERENTIATED, Finding, Picture
from .result_types import type_fault
from .sampling import take
from .workload import Workload

PICTURE_CELLS = 64
WELL_WITHIN = 0.5
"""Of a quick bound. A larger error is judged in full, so that its reported size is exact."""


@dataclass(frozen=True)
class Comparison:
    findings: list[Finding]
    ratio: float | None
    """The largest finite error, as a multiple of its bound. None if nothing was compared."""
    pictures: list[Picture]


def by_type(workload: Workload, observation: Observation) -> tuple[Observation, list[Finding]]:
    """The arrays whose values can be compared, and each shape and dtype that is wrong."""
    types, findings = workload.types, list[Finding]()

    def comparable(arrays: Arrays, names: list[str], call: str = "") -> Arrays:
        kept = dict(arrays)
        for name in (name for name in names if arrays.get(name) is not None or required(arrays)):
            swapped = workload.calling.swapped_in(name)
            if fault := type_fault(name + call, kept.get(name), *types[name], swapped):
                findings.append(Finding(*fault, about=name + call))
                if fault[0] == "shape" or kept[name].dtype.kind not in "biufV":
                    kept.pop(name, None)
        return kept

    def required(arrays: Arrays) -> bool:
        """A call that raised gave no array, and the gradients may come from several."""
        return not observation.errors or (bool(arrays) and arrays is not observation.gradients)

    results = list(workload.calls[0].results)
    twice = results if workload.differentiable else []
    return replace(
        observation,
        results=comparable(observation.results, results),
        differentiated=comparable(observation.differentiated, twice, DIFFERENTIATED),
        gradients=comparable(observation.gradients, [f"d{n}" for n in workload.differentiable]),
    ), findings


def ratios(got: np.ndarray, expected: Expected) -> np.ndarray:
    """Each error over its bound: inf for a value that is not finite, 0 where nothing is asked."""
    with np.errstate(all="ignore"):
        ratio = np.asarray(abs(got.astype(np.float64) - expected.want) / expected.bound)
    undefined = np.isnan(ratio)
    ratio[undefined] = np.where(np.isnan(expected.bound[undefined]), 0.0, np.inf)
    if (endless := np.isinf(expected.want)).any():
        x, want, bound = (a[endless] for a in (got, expected.want, expected.bound))
        met = (x == want) | (x.astype(np.float64) <= -bound) | np.isnan(bound)
        ratio[endless] = np.where(met, 0.0, np.inf)
    return ratio


def checks(
    observation: Observation, expected: Mapping[str, Expected]
) -> Iterator[tuple[str, str, str, np.ndarray]]:
    """Each array with its name, its label and the kind of a fault in it."""
    for arrays, call, kind in (
        (observation.results, "", "values"),
        (observation.differentiated, DIFFERENTIATED, "values"),
        (observation.gradients, "", "gradient"),
    ):
        yield from ((name, name + call, kind, arrays[name]) for name in expected if name in arrays)


def accepted(
    workload: Workload, observation: Observation, quick: Mapping[str, Expected]
) -> Comparison | None:
    """A pass by a quick oracle's answers, or None if the full ones have to decide."""
    worst, call = [], workload.calls[0]
    for name, _, _, whole in checks(observation, quick):
        got = whole
        if whole.shape != quick[name].want.shape:
            got = take(whole, workload.letters(name), call.sample)
            # Outside a sample no oracle asks for more than finite results and gradients of zero.
            asked = np.isfinite(whole).all() if name in call.results else _has_all(got, whole)
            if not asked:
                return None
        worst.append(float(ratios(got, quick[name]).max()))
        if worst[-1] > WELL_WITHIN:
            return None
    return Comparison([], max(worst, default=None), [])


def _has_all(part: np.ndarray, whole: np.ndarray) -> bool:
    """Whether all that is not zero lies in that part."""
    return bool(np.count_nonzero(part) == np.count_nonzero(whole))


def judge(
    workload: Workload, observation: Observation, expected: Mapping[str, Expected]
) -> Comparison:
    """Of an observation that `by_type` gave."""
    findings: list[Finding] = []
    pictures: dict[str, list[Picture]] = {}
    worst = []
    for name, label, kind, got in checks(observation, expected):
        ratio, letters = ratios(got, expected[name]), workload.letters(name)
        worst.append(float(ratio.max(where=np.isfinite(ratio), initial=0.0)))
        if not (ratio <= 1).all():
            findings += _findings(label, kind, got, expected[name], ratio, letters)
            if name not in pictures:
                pictured = workload.operator.explaining.pictured
                pictures[name] = _pictures(label, ratio, letters, pictured)
    return Comparison(findings, max(worst, default=None), [p for x in pictures.values() for p in x])


def _findings(
    label: str, kind: str, got: np.ndarray, wanted: Expected, ratio: np.ndarray, letters: str
) -> Iterator[Finding]:
    """Elements that are not finite are one finding and wrong ones another, so neither hides."""
    finite = np.isfinite(got.astype(np.float64))
    for part in (np.where(finite, 0.0, ratio), np.where(finite, ratio, 0.0)):
        if not (part <= 1).all():
            yield replace(_finding(label, kind, got, wanted, part, letters), about=label)


def _finding(
    label: str, kind: str, got: np.ndarray, wanted: Expected, ratio: np.ndarray, letters: str
) -> Finding:
    index = np.unravel_index(ratio.argmax(), ratio.shape)
    place = ", ".join(f"{a.lower()}={i}" for a, i in zip(letters, index, strict=True) if a != "1")
    value, bound = float(got[index]), float(wanted.bound[index])
    if not np.isfinite(value):
        want = "any finite value" if np.isinf(bound) else f"{wanted.want[index]:.4g}"
        count = f"{np.isinf(ratio).sum():,} of {ratio.size:,} elements"
        text = f"{label} is not finite: {count}; first at [{place}]: got {value}, want {want}"
        return Finding("not-finite", text)
    text = f"{label} differs: {(ratio > 1).sum():,} of {ratio.size:,} elements; worst at [{place}]"
    if np.isinf(exact := wanted.want[index]):
        return Finding(kind, f"{text}: got {value:.4g}, want {exact} or at most {-bound:.4g}")
    # Enough digits to show a difference as small as this one.
    digits = int(np.clip(np.log10(max(abs(value), bound) / (ratio[index] * bound)) + 3, 4, 9))
    return Finding(
        kind, f"{text}: got {value:.{digits}g}, want {exact:.{digits}g}, bound {bound:.2g}"
    )


def _pictures(label: str, ratio: np.ndarray, letters: str, pictured: str) -> list[Picture]:
    """The worst ratio by sequence position: against the other sequence axis, or the example."""
    shown = [letter for letter in pictured if letter in letters][-2:]
    if not set(shown) & set(pictured[1:]):
        return []
    others = tuple(i for i, letter in enumerate(letters) if letter not in shown)
    # JSON has no infinity, so 1e9 stands for a value that is not finite.
    grid = np.atleast_2d(np.where(np.isinf(ratio), 1e9, np.minimum(ratio, 1e8)).max(others))
    steps = [-(-n // PICTURE_CELLS) for n in grid.shape]
    for axis, step in enumerate(steps):
        grid = np.maximum.reduceat(grid, np.arange(0, grid.shape[axis], step), axis=axis)
    cells = [[float(f"{cell:.3g}") for cell in row] for row in grid]
    rows = shown[0] if len(shown) == 2 else ""
    return [Picture(label, rows, shown[-1], steps[0], steps[1], cells)]
