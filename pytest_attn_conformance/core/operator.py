"""What an operator supplies to the shared machinery, and the records that they exchange."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..planning.axes import Case, Space
from ..targets import AMPERE
from .declaration import Declaration
from .draws import Draws
from .findings import Finding, KeysSeen
from .precision import Precision
from .sampling import Sample, spread, take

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
    seeds: tuple[str, ...] = ()
    """The integer arrays that an executor turns into its framework's random keys."""
    sample: Sample = field(default_factory=dict)
    """The rows that are checked, if not all. The cotangents are zero on the others."""
    manner: Mapping[str, Any] = field(default_factory=dict)
    """How to make the call, in terms that only the framework's executor reads."""
    decoy: Arrays = field(default_factory=dict)
    """Other values for the arrays, where the transform makes a second call."""

    @property
    def differentiable(self) -> tuple[str, ...]:
        return tuple(name for name, array in self.arrays.items() if array.dtype.kind not in "biu")

    def sampled(self) -> "Call":
        """The smaller call that holds only the sample."""

        def taken(arrays: Arrays) -> Arrays:
            return {name: take(x, self.axes[name], self.sample) for name, x in arrays.items()}

        return replace(
            self, arrays=taken(self.arrays), cotangents=taken(self.cotangents), sample={}
        )

    def whole(self, name: str, part: "Expected", outside: float) -> "Expected":
        """An answer of `sampled()`, at this call's size. Outside the sample a gradient is zero,
        and a result has the bound `outside`."""
        if name in self.results:
            letters, shape = self.axes[name], self.results[name][0]
        else:
            letters, shape, outside = self.axes[name[1:]], self.arrays[name[1:]].shape, 1e-30
        return Expected(
            spread(part.want, letters, self.sample, shape, 0.0),
            spread(part.bound, letters, self.sample, shape, outside),
        )

    def ignoring(self, names: Iterable[str]) -> Iterator[tuple[str, "Call"]]:
        """For each of these arguments that the call has, the misreading that leaves it out."""
        for name in names:
            if name in self.arrays or name in self.options:
                arrays = {key: value for key, value in self.arrays.items() if key != name}
                options = {key: value for key, value in self.options.items() if key != name}
                yield f"{name} is ignored", replace(self, arrays=arrays, options=options)


@dataclass(frozen=True)
class Expected:
    """A result or gradient. An infinite bound asks only for a finite value; NaN asks nothing."""

    want: np.ndarray
    bound: np.ndarray


Sizes = Mapping[str, int]
Run = Callable[[Sequence[Call]], list[Arrays]]
"""Runs the compiled case on other array values, and returns each call's plain results, with the
gradients that it has for itself."""

ReadBack = Callable[[Sequence[Call], Run], tuple[list[Call], list[Finding]]]
"""Learns from the function what the oracle cannot know, such as a dropout mask. It returns the
calls with that in their `reading`, and what is wrong with it."""


@dataclass(frozen=True)
class Sweep:
    """One size, to be varied while the others stay small."""

    label: str
    sizes: Sequence[int]
    """Those that the declaration allows, rising."""
    at: Callable[[Sizes, int], Sizes]
    """From a case's usual sizes and one of these, every size of that point."""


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
    size_values: Callable[[Sizes, Any], dict[str, str]]
    """For any sizes, the value on each axis that they decide."""
    sweeps: Callable[[str, Any], Sequence[Sweep]]
    """For the letter of a `paths` case, and a declaration."""
    variants: tuple[str, ...]
    """Recipes for the programs whose thresholds are sought. The last has the most options."""
    tuned: tuple[str, ...]
    """Recipes, large enough for several blocks, that each value of a function's own axes gets."""
    run_bytes: Callable[[Sizes], int]
    """About the memory that a call takes, apart from the oracle."""
    sample: Callable[[Sizes, float], Sample]
    """The rows to check, so that the oracle takes about so many bytes. Empty if all fit."""
    call: Callable[[Case, Any, Sizes, Draws, Sample], Call]
    mapped: Mapping[str, tuple[str, ...]]
    """The arrays that a form of vmap maps, for the forms that do not map them all."""
    invoke: Callable[..., dict[str, Any]]
    """`invoke(function, arrays, options, convention)`; its module must stand alone."""
    convention: Callable[[Any], dict[str, Any]]
    oracle: Callable[[Call, Precision], dict[str, Expected]]
    """The results by name, and the gradients as `d` and the array's name."""
    misreadings: Callable[[Call], Iterable[tuple[str, Call]]]
    sequence_letters: str
    """The axes that the memory case lengthens, and that a failure's picture runs along."""
    nouns: Mapping[str, str]
    """What an index along each axis is called, where it has a name."""
    read_back: Callable[[Call], ReadBack | None] = lambda call: None
    keys_seen: Callable[[Sequence[Call], Run, Arrays, Precision], KeysSeen | None] | None = None
    """Reads back which keys each query saw, given the first call's wrong results or gradients."""
    describe: Callable[[Call, Arrays, Arrays], list[str]] = lambda call, results, wrong: []
    """Lines about a failed call, given its results and, for each, which elements are wrong."""
    next_call: Callable[[Call, Arrays], Call | None] = lambda call, results: None
    """For a case of several calls, the one that follows from these results."""
    derived: Callable[[Sizes], dict[str, int]] = dict
    """The sizes with those that follow from them. One with an option's name is that option."""
    as_declared: Callable[["Operator", Any], "Operator"] = lambda operator, declaration: operator
    """This operator in the form that a declaration asks for, such as another layout."""
    swapped: tuple[str, ...] = ()
    """The arrays and results whose axes -3 and -2 the function has swapped."""
    repeats: bool = False
    """Whether a `strides-expanded` case has arrays that repeat along an axis."""
    least_capability: float = AMPERE
    """Of an NVIDIA GPU that has this operator's fused kernels."""
