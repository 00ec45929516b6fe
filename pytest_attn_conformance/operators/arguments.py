"""Reads the arguments of a call that the user made, and refuses those that do not fit together."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import ml_dtypes
import numpy as np

from ..core.call import Call
from ..core.declaration import DTYPES, Declaration
from ..errors import SetupError, abridged, unknown
from ..frameworks.arrays import to_numpy

KINDS: dict[str, Callable[[np.dtype], bool]] = {
    "floats": lambda dtype: dtype.name in (*DTYPES, "float64"),
    "integers": lambda dtype: dtype.kind in "iu",
    "booleans": lambda dtype: dtype.kind == "b",
    "numbers": lambda dtype: dtype.kind in "iuf" or "float" in dtype.name,
}


class Misfit(SetupError):
    """An array of the wrong shape or dtype. If it is a result, that is the kernel's fault."""


def spelt(array: np.ndarray) -> str:
    return f"{array.dtype.name}[{','.join(map(str, array.shape))}]"


class Arguments:
    """Each array's letters take their sizes from the arrays before it."""

    def __init__(self, declared: Declaration, keywords: Mapping[str, Any]) -> None:
        contract = declared.contract
        known = [word for word in declared.patterns if word not in declared.absent]
        for word in (word for word in keywords if word not in (*known, *declared.positional)):
            for ours in (
                ours for ours in known if word in contract.spellings.get(ours, "").split()
            ):
                raise SetupError(f"unknown keyword {word!r}. The contract calls it {ours}.")
            raise unknown("keyword", word, known)
        self.declared = declared
        self.given = {word: value for word, value in keywords.items() if value is not None}
        self.sizes: dict[str, int] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.options: dict[str, Any] = {}
        self.axes: dict[str, str] = {}
        self.matmul_roundoff = 0.0
        self.dtype = ""
        """Of the first array. The bounds follow from it."""

    def read(self, name: str, value: Any, kind: str = "floats") -> np.ndarray:
        """As a NumPy array, of any shape."""
        try:
            array, roundoff = to_numpy(value, self.declared.contract.name)
        except Exception as error:  # As for a tracer, whose values do not exist yet.
            cause = abridged(str(error).partition("\n")[0], 200)
            raise Misfit(f"{name} cannot be read as an array: {cause}") from None
        if value is None or array.dtype.kind in "OUS":
            got = "missing" if value is None else f"a {type(value).__name__}"
            raise Misfit(f"{name} is {got}, want an array of {kind}")
        if not KINDS[kind](array.dtype):
            raise Misfit(f"{name} is {spelt(array)}, want {kind}")
        self.matmul_roundoff = max(self.matmul_roundoff, roundoff)
        return array.astype(np.int64) if kind == "integers" else array

    def fit(self, label: str, array: np.ndarray, letters: str, like: str = "") -> np.ndarray:
        """In the contract's layout. `like` names the argument whose layout it has."""
        theirs, axis = list(letters), self.declared.swapped.get(like or label)
        if axis is not None:
            theirs[axis], theirs[axis + 1] = theirs[axis + 1], theirs[axis]
        sizes = dict(zip(theirs, array.shape, strict=False)) | self.sizes | {"1": 1}
        if array.shape != tuple(map(sizes.get, theirs)) or not array.size:
            want = ",".join(f"{a}={self.sizes[a]}" if a in self.sizes else a for a in theirs)
            raise Misfit(
                f"{label} is {spelt(array)}, want [{want}]" + ", not empty" * (not array.size)
            )
        self.sizes |= {letter: sizes[letter] for letter in theirs if letter != "1"}
        return array if axis is None else array.swapaxes(axis, axis + 1)

    def array(self, name: str, letters: str, kind: str = "floats") -> None:
        """An optional one is added only if it is given."""
        if name in self.given or name in self.declared.positional:
            self.add(name, self.read(name, self.given.get(name), kind), letters)

    def add(self, name: str, array: np.ndarray, letters: str) -> None:
        self.arrays[name], self.axes[name] = self.fit(name, array, letters), letters
        self.dtype = self.dtype or array.dtype.name

    def broadcasting(self, name: str, letters: str, kind: str = "floats") -> None:
        """An optional array whose axes may have the size 1, or be missing at the front."""
        if name in self.given:
            array = self.read(name, self.given[name], kind)
            pairs = list(zip(reversed(letters), reversed(array.shape), strict=False))[::-1]
            if array.ndim > len(letters) or any(n not in (1, self.sizes[a]) for a, n in pairs):
                want = ",".join(f"{letter}={self.sizes[letter]}" for letter in letters)
                raise Misfit(f"{name} is {spelt(array)}, which does not broadcast to [{want}]")
            self.add(name, array, "".join(a if n > 1 else "1" for a, n in pairs))

    def same_dtype(self, *names: str) -> None:
        first = next(iter(self.arrays))
        for name in (name for name in names if name in self.arrays):
            if self.arrays[name].dtype.name != self.dtype:
                got = self.arrays[name].dtype.name
                raise Misfit(f"{name} is {got}, want {self.dtype} as {first} is")

    def within(self, name: str, least: Any, most: Any, meaning: str) -> None:
        values = self.arrays.get(name, np.zeros(0))
        for index in np.argwhere((values < least) | (values > most))[:1]:
            place, got = ",".join(map(str, index)), values[tuple(index)]
            raise SetupError(f"{name}[{place}] is {got}, want {meaning}")

    def starts(self, name: str, rows: str) -> None:
        """Of sequences that lie end to end along the axis `rows`."""
        starts, most = self.arrays[name], self.sizes[rows]
        if len(starts) < 2 or starts[0] or (np.diff(starts) < 0).any() or starts[-1] > most:
            got = abridged(str(starts.tolist()), 100)
            raise SetupError(
                f"{name} is {got}, want numbers that rise from 0 to at most {rows}={most}"
            )

    def option(self, name: str, wanted: str, fits: Callable[[Any], bool]) -> None:
        if name in self.given:
            value = self.given[name]
            value = value.item() if getattr(value, "shape", None) == () else value
            if not fits(value):
                raise SetupError(f"{name} is {abridged(repr(value), 100)}, want {wanted}")
            self.options[name] = value

    def flag(self, name: str) -> None:
        self.option(name, "True or False", lambda value: isinstance(value, bool))

    def call(self, results: Mapping[str, str], reading: Any = None) -> Call:
        """`results` has the letters of each result."""
        types = {n: (tuple(self.sizes[a] for a in axes), ()) for n, axes in results.items()}
        return Call(self.arrays, self.options, {}, types, {**self.axes, **results}, reading)


def is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def is_number(value: Any) -> bool:
    return (
        isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))
    )


def coarser(dtype: np.dtype, than: str) -> bool:
    """float64 is held to the bounds of float32."""
    return float(ml_dtypes.finfo(dtype).eps) > max(float(ml_dtypes.finfo(than).eps), 2.0**-23)
