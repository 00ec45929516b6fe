"""What can be said plainly of a wrong array: that it is zero, off by a factor, or wrong in part."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from .call import Arrays, Expected
from .judge import ratios
from .workload import Workload

DECISIVE = 4.0
"""Nothing is said unless the right answer is this many bounds away: results that are merely a
little imprecise lie near many answers."""
LEAST_ROW = 8
"""Any row of fewer elements might be near a multiple of the right one by chance."""


def decisively_wrong(arrays: Arrays, expected: Mapping[str, Expected]) -> Arrays:
    return {
        name: arrays[name]
        for name, wanted in expected.items()
        if name in arrays and ratios(arrays[name], wanted).max() > DECISIVE
    }


def multiples(wrong: Arrays, expected: Mapping[str, Expected]) -> str | None:
    """The arrays that are right but for a constant factor."""
    said = []
    for name, got in wrong.items():
        factor = _factors(got, expected[name], axis=None) if got.size > 1 else None
        if not got.any():
            said.append(f"{name} is all zero")
        elif factor is not None and factor.item():
            said.append(f"{name} {_off_by(factor.item())}")
    return "; ".join(said) or None


def _off_by(factor: float) -> str:
    size = abs(factor)
    digits = int(np.clip(2 - np.log10(abs(size - 1) + 1e-9), 3, 6))
    times = f"{max(size, 1 / size):.{digits}g} times too {'large' if size > 1 else 'small'}"
    if factor > 0:
        return f"is {times}"
    return "has the wrong sign" + f", and is {times}" * (abs(size - 1) > 0.01)


def _factors(got: np.ndarray, wanted: Expected, axis: int | None) -> np.ndarray | None:
    """The factors along an axis that turn the right answer into this one, if there are any."""
    judged, endless = np.isfinite(wanted.bound), np.isinf(wanted.want)
    if (ratios(got, wanted)[endless] > 1).any():
        return None
    judged &= ~endless
    if not np.isfinite(got.astype(np.float64)[~np.isnan(wanted.bound) & ~endless]).all():
        return None
    values = np.where(judged, got.astype(np.float64), 0.0)
    want, bound = np.where(judged, wanted.want, 0.0), np.where(judged, wanted.bound, 1.0)
    norm = (want**2).sum(axis, keepdims=True)
    factors = np.divide(
        (values * want).sum(axis, keepdims=True), norm, out=norm * 0 + 1, where=norm > 0
    )
    return factors if (abs(values - factors * want) <= abs(factors) * bound).all() else None


def of(workload: Workload, wrong: Arrays, expected: Mapping[str, Expected]) -> list[str]:
    """Arrays that are wrong in the same place share a sentence."""
    names: dict[str, list[str]] = {}
    said = []
    for name, got in wrong.items():
        if multiples({name: got}, expected):
            continue
        if place := " and ".join(
            _places(workload, name, ratios(got, expected[name]), expected[name])
        ):
            names.setdefault(place, []).append(name)
        rows = got.ndim > 1 and got.shape[-1] >= LEAST_ROW
        if rows and (factors := _factors(got, expected[name], axis=-1)) is not None:
            said.append(_rows(name, factors))
    return [*(f"in {', '.join(arrays)}, {place}" for place, arrays in names.items()), *said]


def _rows(name: str, factors: np.ndarray) -> str:
    if ((abs(factors - 1) < 0.01) | (factors == 0)).all():
        return f"the wrong rows of {name} are all zero"
    extent = f"from {factors.min():.3g} to {factors.max():.3g}"
    return f"each row of {name} is right but for a factor, {extent}"


def _places(workload: Workload, name: str, ratio: np.ndarray, wanted: Expected) -> Iterator[str]:
    """Along each axis, the one stretch that is wrong, where some other index is shown right."""
    telling = np.isfinite(wanted.bound) & (abs(wanted.want) > wanted.bound)
    nouns = {**workload.operator.explaining.nouns}
    nouns |= dict.fromkeys(workload.mapped_letters[-1:], "mapped call")
    for axis, letter in enumerate(workload.letters(name)):
        noun = nouns.get(letter)
        if noun is None or letter in workload.calls[0].sample:
            continue
        others = tuple(i for i in range(ratio.ndim) if i != axis)
        worst = ratio.max(others)
        right = (worst <= 1) & telling.any(others)
        first, last = np.flatnonzero(worst > 1)[[0, -1]]
        if right.any() and (worst[first : last + 1] > DECISIVE).all():
            yield f"only {_stretch(noun, int(first), int(last), len(worst))} wrong"


def _stretch(noun: str, first: int, last: int, size: int) -> str:
    plural, count = re.sub("(?<![aeiou])y$", "ie", noun) + "s", last - first + 1
    if count == 1:
        return f"the last {noun} is" if last == size - 1 else f"{noun} {first} is"
    if last == size - 1:
        return f"the last {count:,} {plural}, from {first:,} on, are"
    return f"the first {count:,} {plural} are" if first == 0 else f"{plural} {first}-{last} are"
