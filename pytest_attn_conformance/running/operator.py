"""What an operator supplies to the shared machinery, and the records that they exchange."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..planning.axes import Case, Space
from .declaration import Declaration
from .draws import Draws

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Call:
    """One call in the contract's terms, before any transform. The arrays are already rounded."""

    arrays: Arrays
    options: Mapping[str, Any]
    """The arguments that are Python values."""
    cotangents: Arrays
    """One for each result that is differentiated, with that result's shape and dtype."""
    results: Mapping[str, tuple[tuple[int, ...], tuple[str, ...]]]
    """Each result's shape, and the dtypes that it may have."""
    axes: Mapping[str, str]
    """A letter for each axis of each array and result."""
    weak: tuple[str, ...] = ()
    reading: Mapping[str, Any] = field(default_factory=dict)
    """What the oracle must know and the implementation is not told."""

    @property
    def differentiable(self) -> tuple[str, ...]:
        return tuple(name for name, array in self.arrays.items() if array.dtype.kind not in "biu")


@dataclass(frozen=True)
class Precision:
    """Unit roundoffs: the largest relative error of one rounding."""

    storage: float
    """Of the inputs' dtype, or of a device's matmul if that is coarser."""
    coarse_matmul: bool
    """Whether a matmul rounds its operands, as TF32 does."""
    underflow: float
    """The absolute error of rounding a number near zero."""


@dataclass(frozen=True)
class Expected:
    """A result or gradient. An infinite bound asks only for a finite value; NaN asks nothing."""

    want: np.ndarray
    bound: np.ndarray


@dataclass(frozen=True)
class Finding:
    kind: str
    """One of `known_failures.KINDS`."""
    text: str


Run = Callable[[Sequence[Call]], list[Arrays]]
"""Runs the compiled case on other array values, and returns each call's plain results."""


@dataclass(frozen=True)
class Operator:
    declaration: type[Declaration]
    positional: tuple[str, ...]
    space: Space
    """Every value that the contract knows."""
    narrow: Callable[[Any], Space]
    """The space within a declaration's own limits, such as its head dims."""
    sizes: Callable[[Case, Any, Mapping[str, int]], dict[str, int]]
    """The size of each axis in a case, keeping those that a user's shape gives."""
    shape_letters: str
    """The sizes that a user's shape gives."""
    shape_values: Callable[[Mapping[str, int]], list[str]]
    """The case values that a user's shape implies."""
    oracle_bytes: Callable[[Mapping[str, int]], int]
    call: Callable[[Case, Any, Mapping[str, int], Draws], Call]
    mapped: Mapping[str, tuple[str, ...]]
    """The arrays that a form of vmap maps, for the forms that do not map them all."""
    invoke: Callable[..., dict[str, Any]]
    """`invoke(function, arrays, options, convention)`; its module must stand alone."""
    convention: Callable[[Any], dict[str, Any]]
    expect: Callable[[Call, Precision], dict[str, Expected]]
    """The results by name, and the gradients as `d` and the array's name."""
    misreadings: Callable[[Call], Iterable[tuple[str, Call]]]
    sequence_letters: str
    """The axes that the memory case lengthens, and that a failure's picture runs along."""
    observe: Callable[[Sequence[Call], Run], tuple[list[Call], list[Finding]]] | None = None
    """Learns from the implementation what the oracle cannot know, such as a dropout mask."""
