"""A case made concrete: its calls, stacked as its transform wants them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, prod

import numpy as np

from ..planning.axes import Case
from .call import Arrays, Call, Sizes, unnumbered
from .calling import Calling, Transformation
from .declaration import Declaration
from .draws import Draws
from .operator import Operator
from .sequences import NAN_NEIGHBOUR, REPEATED

MAPPED_LETTERS = "ZYXWUM"
"""The axes that vmap adds get the last of these that no result or gradient has."""
STATEFUL = ("refilled", "interleaved")
"""The transforms that also call the function with other values, to show state that it keeps."""
DECOYED = (*STATEFUL, "cuda-graph")
"""With the one that is captured on other values."""


@dataclass(frozen=True)
class Workload:
    operator: Operator
    declaration: Declaration
    case: Case
    transform: str
    calls: Sequence[Call]
    """One call, or under vmap one for each mapped index."""
    calling: Calling
    differentiable: tuple[str, ...]
    """The arrays whose gradients are wanted."""
    in_axes: Mapping[str, int | None]
    mapped_shape: tuple[int, ...] = ()
    decoy: Arrays = field(default_factory=dict)
    """Other values for the arrays, where the transform makes a second call."""
    nan: tuple[str, ...] = ()
    """The arrays in which the function gets NaN for half of the sequences. `calls` has none."""

    @classmethod
    def of(
        cls,
        operator: Operator,
        declared: Declaration,
        calling: Calling,
        case: Case,
        draws: Draws,
        oracle_bytes: float = inf,
    ) -> "Workload":
        transform, shape = case["transform"], mapped_shape(case)
        mapped = operator.mapped.get(transform) if shape else ()
        sample = operator.sizing.sample(draws.sizes, oracle_bytes / prod(shape))
        draws = replace(draws, sample=sample)
        calls = [
            operator.inputs(case, declared, replace(draws, index=index, mapped=mapped))
            for index in range(prod(shape))
        ]
        in_axes = {
            name: None
            if mapped is not None and name not in mapped
            else int(transform == "vmap-axis-1" and array.ndim > 0)
            for name, array in calls[0].arrays.items()
        }
        own = {keyword: values[case[keyword]] for keyword, values in declared.tunings.items()}
        calling = replace(calling, own=own, results=tuple(calls[0].results))
        wanted = tuple(
            n for n in calls[0].differentiable if unnumbered(n) in declared.with_gradients
        )
        other = replace(draws, index=1)
        twice = transform in DECOYED or case.has(REPEATED)
        decoy = operator.inputs(case, declared, other).arrays if twice else {}
        sequences = operator.sequences if case.has(NAN_NEIGHBOUR) else None
        nan = sequences.floats(calls[0]) if sequences else ()
        return cls(
            operator, declared, case, transform, calls, calling, wanted, in_axes, shape, decoy, nan
        )

    def resized(self, sizes: Sizes) -> "Workload":
        """An unmapped workload with other sizes, to be traced. Its arrays take no memory."""
        (call,), sizes = self.calls, self.operator.sizing.derived(sizes, self.declaration)

        def shape(name: str, old: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(sizes.get(a, n) for a, n in zip(call.axes[name], old, strict=True))

        def hollow(arrays: Arrays) -> Arrays:
            return {
                name: np.broadcast_to(np.zeros((), x.dtype), shape(name, x.shape))
                for name, x in arrays.items()
            }

        results = {name: (shape(name, old), types) for name, (old, types) in call.results.items()}
        sized = call.options.keys() & sizes.keys() & self.operator.contract.keywords.keys()
        options = {**call.options, **{name: sizes[name] for name in sized}}
        arrays, cotangents = hollow(call.arrays), hollow(call.cotangents)
        call = replace(call, arrays=arrays, options=options, cotangents=cotangents, results=results)
        return replace(self, calls=[call])

    @cached_property
    def arrays(self) -> Arrays:
        calls, sequences = self.calls, self.operator.sequences
        if sequences and self.nan:
            calls = [sequences.with_nan(call, self.nan) for call in calls]
        return {
            name: calls[0].arrays[name]
            if axis is None
            else np.moveaxis(self.stacked([call.arrays[name] for call in calls]), 0, axis)
            for name, axis in self.in_axes.items()
        }

    @cached_property
    def cotangents(self) -> Arrays:
        names = self.calls[0].cotangents
        return {
            name: self.stacked([call.cotangents[name] for call in self.calls]) for name in names
        }

    @cached_property
    def transformation(self) -> Transformation:
        call = self.calls[0]
        split, parts = self.operator.split.get(self.transform, ("", 1))
        return Transformation(
            name=self.transform,
            mapped_shape=self.mapped_shape,
            in_axes=dict(self.in_axes),
            differentiable=self.differentiable,
            results=dict(call.results),
            flowing=tuple(call.cotangents) if self.differentiable else (),
            weak=call.weak,
            seeds=tuple(name for name in self.operator.contract.seeds if name in call.arrays),
            parts=parts,
            split={n: axes.index(a) for n, axes in call.axes.items() for a in split if a in axes},
        )

    @cached_property
    def signature(self) -> str:
        """Cases with the same signature differ only in array values, and share a program."""
        call = self.calls[0]
        types = {name: (array.shape, array.dtype.name) for name, array in call.arrays.items()}
        return repr((self.transformation, types, call.options, self.calling))

    @property
    def types(self) -> dict[str, tuple[tuple[int, ...], tuple[str, ...]]]:
        """The shape of each result and gradient as it comes out of the program, and its dtypes."""
        call, mapped = self.calls[0], self.mapped_shape
        types = {name: (mapped + shape, dtypes) for name, (shape, dtypes) in call.results.items()}
        for name in self.differentiable:
            x, axis = call.arrays[name], self.gradient_axis(name)
            shape = x.shape if axis is None else x.shape[:axis] + mapped + x.shape[axis:]
            types[f"d{name}"] = shape, (x.dtype.name,)
        return types

    def lesser(self) -> "Workload | None":
        """Without the last of its passes, for a function that does not get through them all."""
        if not self.differentiable:
            return None
        if self.transform == "jvp":
            return replace(self, transform="jit")
        return replace(self, differentiable=())

    @property
    def mapped_letters(self) -> str:
        call = self.calls[0]
        taken = "".join(call.axes[name] for name in (*call.results, *self.differentiable))
        free = "".join(letter for letter in MAPPED_LETTERS if letter not in taken)
        return free[len(free) - len(self.mapped_shape) :]

    def letters(self, name: str) -> str:
        """A letter for each axis of a result or gradient, as it comes out of the program."""
        axes, mapped = self.calls[0].axes, self.mapped_letters
        if name in self.calls[0].results:
            return mapped + axes[name]
        if name == "jvp":
            return ""
        letters, axis = axes[name[1:]], self.gradient_axis(name[1:])
        return letters if axis is None else letters[:axis] + mapped + letters[axis:]

    def unstacked(self, results: Arrays) -> list[Arrays]:
        """Each call's share of results and gradients. A shared array's gradient stays whole."""
        rank, count = len(self.mapped_shape), len(self.calls)

        def shares(name: str, x: np.ndarray) -> Sequence[np.ndarray]:
            is_gradient = name not in self.calls[0].results
            axis = None if name == "jvp" else self.gradient_axis(name[1:]) if is_gradient else 0
            if axis is None or not rank:
                return [x] * count
            x = np.moveaxis(x, axis, 0)
            return list(x.reshape(count, *x.shape[rank:]))

        split = {name: shares(name, x) for name, x in results.items()}
        return [{name: x[i] for name, x in split.items()} for i in range(count)]

    def gradient_axis(self, name: str) -> int | None:
        """Where this array's gradient has its mapped axis, if it has one."""
        return 0 if self.transform == "vmap-grad" else self.in_axes[name]

    def stacked(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        if not self.mapped_shape:
            return np.asarray(arrays[0])
        return np.stack(arrays).reshape(self.mapped_shape + arrays[0].shape)


def mapped_shape(case: Case) -> tuple[int, ...]:
    return (2, 3) if case.has("vmap-nested") else (3,) if case.has("vmap") else ()
