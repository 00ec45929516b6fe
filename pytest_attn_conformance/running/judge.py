"""Compares what a program gave with what the oracle expects, and says where they differ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from ..reporting.record import Picture
from .operator import Arrays, Expected, Finding, Precision

FLOAT32 = 2.0**-24
TF32 = 2.0**-11
BFLOAT16 = 2.0**-8

SAFETY = 8.0
"""Roundoffs allowed per unit of spread. A pipeline rounds each term about five times, each with a
standard deviation near 0.4 roundoffs, so 8 is about nine standard deviations of their sum."""

PICTURE_CELLS = 64


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    ratio: float
    """The largest finite error, as a multiple of its bound."""
    pictures: list[Picture]


def precision(dtype: str, matmul: float = FLOAT32) -> Precision:
    info = jnp.finfo(dtype)
    roundoff = float(info.eps) / 2
    # XLA flushes float32 and bfloat16 subnormals to zero; float16 ones are normal in float32.
    underflow = float(info.smallest_subnormal if dtype == "float16" else info.smallest_normal)
    return Precision(max(roundoff, matmul), matmul > roundoff, underflow)


def ratios(got: np.ndarray, expected: Expected) -> np.ndarray:
    """Each error over its bound: inf for a value that is not finite, 0 where nothing is asked."""
    with np.errstate(all="ignore"):
        values = got.astype(np.float64)
        ratio = np.where(np.isfinite(values), abs(values - expected.want) / expected.bound, np.inf)
    return np.where(np.isnan(expected.bound), 0.0, ratio)


def judge(
    outputs: tuple[Arrays, Arrays, Arrays],
    expected: Mapping[str, Expected],
    letters: Callable[[str], str],
    sequence_letters: str,
) -> Judgement:
    plain, differentiated, derivatives = outputs
    checks = [(name, name, "values", got) for name, got in plain.items()]
    checks += [
        (name, f"{name} of the differentiated call", "values", got)
        for name, got in differentiated.items()
    ]
    checks += [
        (name, name, "gradient", derivatives[name]) for name in expected if name not in plain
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
            findings[name] = _finding(label, kind, got, wanted, ratio, letters(name))
            pictures += _pictures(label, ratio, letters(name), sequence_letters)
    return Judgement(list(findings.values()), worst, pictures)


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
    grid = np.atleast_2d(np.minimum(ratio, 1e9).max(others))
    steps = [-(-n // PICTURE_CELLS) for n in grid.shape]
    for axis, step in enumerate(steps):
        grid = np.maximum.reduceat(grid, np.arange(0, grid.shape[axis], step), axis=axis)
    cells = [[float(f"{cell:.3g}") for cell in row] for row in grid]
    rows = shown[0] if len(shown) == 2 else ""
    return [Picture(label, rows, shown[-1], steps[0], steps[1], cells)]
