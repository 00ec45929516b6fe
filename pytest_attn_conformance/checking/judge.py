"""Compares what an executor observed with what the oracle expects, and says where they differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..contract.executor import Observation
from ..contract.findings import Finding, Picture
from ..contract.operator import Expected
from ..contract.result_types import require_type
from ..contract.workload import Workload

PICTURE_CELLS = 64


@dataclass(frozen=True)
class Comparison:
    findings: list[Finding]
    ratio: float
    """The largest finite error, as a multiple of its bound."""
    pictures: list[Picture]


def require_types(workload: Workload, observation: Observation) -> None:
    """Whatever the executor, all that was asked for is there, in its shape and dtype."""
    call, mapped = workload.calls[0], workload.mapped_shape
    differentiated = [observation.differentiated] * bool(workload.differentiable)
    for results in (observation.results, *differentiated):
        for name, (shape, dtypes) in call.results.items():
            require_type(name, results.get(name), mapped + shape, dtypes)
    for name in workload.differentiable:
        array, axis = call.arrays[name], workload.gradient_axis(name)
        shape = array.shape if axis is None else array.shape[:axis] + mapped + array.shape[axis:]
        require_type(f"d{name}", observation.gradients.get(f"d{name}"), shape, [array.dtype.name])


def ratios(got: np.ndarray, expected: Expected) -> np.ndarray:
    """Each error over its bound: inf for a value that is not finite, 0 where nothing is asked."""
    with np.errstate(all="ignore"):
        values = got.astype(np.float64)
        ratio = np.where(np.isfinite(values), abs(values - expected.want) / expected.bound, np.inf)
    return np.where(np.isnan(expected.bound), 0.0, ratio)


def judge(
    workload: Workload, observation: Observation, expected: Mapping[str, Expected]
) -> Comparison:
    plain, letters = observation.results, workload.letters
    checks = [(name, name, "values", got) for name, got in plain.items()]
    checks += [
        (name, f"{name} of the differentiated call", "values", got)
        for name, got in observation.differentiated.items()
    ]
    checks += [
        (name, name, "gradient", observation.gradients[name])
        for name in expected
        if name not in plain
    ]

    findings: dict[str, Finding] = {}
    pictures, worst = [], 0.0
    for name, label, kind, got in checks:
        wanted = expected[name]
        if name in findings:
            continue
        ratio = ratios(got, wanted)
        worst = max(worst, float(ratio.max(where=np.isfinite(ratio), initial=0.0)))
        if not (ratio <= 1).all():
            finding = _finding(label, kind, got, wanted, ratio, letters(name))
            findings[name] = replace(finding, about=name)
            pictures += _pictures(label, ratio, letters(name), workload.operator.sequence_letters)
    return Comparison(list(findings.values()), worst, pictures)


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
    # Enough digits to show a difference as small as this one.
    digits = int(np.clip(np.log10(max(abs(value), bound) / (ratio[index] * bound)) + 3, 4, 9))
    return Finding(
        kind,
        f"{label} differs: {(ratio > 1).sum():,} of {ratio.size:,} elements; worst at [{place}]: "
        f"got {value:.{digits}g}, want {wanted.want[index]:.{digits}g}, bound {bound:.2g}",
    )


def _pictures(label: str, ratio: np.ndarray, letters: str, sequence_letters: str) -> list[Picture]:
    """The worst ratio by sequence position: against the other sequence axis, or the example."""
    shown = [letter for letter in "B" + sequence_letters if letter in letters][-2:]
    if not set(shown) & set(sequence_letters):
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
