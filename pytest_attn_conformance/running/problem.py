"""A case made concrete: its calls, stacked as its transform wants them, and what they must give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..planning.axes import Case
from .declaration import Declaration
from .draws import Draws
from .economy import one_blas_thread
from .operator import Arrays, Call, Expected, Operator, Precision

SHARDED_LETTERS = {"sharded-batch": "B", "sharded-heads": "NK"}
MAPPED_LETTERS = "UM"


@dataclass(frozen=True)
class Problem:
    operator: Operator
    transform: str
    calls: Sequence[Call]
    """One call, or under vmap one for each mapped index."""
    mapped_shape: tuple[int, ...]
    in_axes: Mapping[str, int | None]

    @cached_property
    def arrays(self) -> Arrays:
        return {
            name: self.calls[0].arrays[name]
            if axis is None
            else np.moveaxis(self._stacked([call.arrays[name] for call in self.calls]), 0, axis)
            for name, axis in self.in_axes.items()
        }

    @cached_property
    def cotangents(self) -> Arrays:
        names = self.calls[0].cotangents
        return {
            name: self._stacked([call.cotangents[name] for call in self.calls]) for name in names
        }

    @property
    def form(self) -> dict[str, Any]:
        """Everything but the function and the array values that shapes the program."""
        call = self.calls[0]
        split = SHARDED_LETTERS.get(self.transform, "")
        return {
            "transform": self.transform,
            "mapped_shape": self.mapped_shape,
            "in_axes": dict(self.in_axes),
            "differentiable": call.differentiable,
            "results": dict(call.results),
            "weak": call.weak,
            "sharded": {
                name: letters.index(letter)
                for name, letters in call.axes.items()
                for letter in split
                if letter in letters
            },
        }

    @cached_property
    def signature(self) -> str:
        """Cases with the same signature differ only in array values, and share a program."""
        call = self.calls[0]
        types = {name: (array.shape, array.dtype.name) for name, array in call.arrays.items()}
        return repr((self.form, types, call.options))

    def letters(self, name: str) -> str:
        """A letter for each axis of a result or gradient, as it comes out of the program."""
        axes = self.calls[0].axes
        mapped = MAPPED_LETTERS[len(MAPPED_LETTERS) - len(self.mapped_shape) :]
        if name in self.calls[0].results:
            return mapped + axes[name]
        if name == "jvp":
            return ""
        letters, axis = axes[name[1:]], self._gradient_axis(name)
        return letters if axis is None else letters[:axis] + mapped + letters[axis:]

    def unstacked(self, results: Arrays) -> list[Arrays]:
        rank = len(self.mapped_shape)
        flat = {name: x.reshape(-1, *x.shape[rank:]) for name, x in results.items()}
        return [{name: x[i] for name, x in flat.items()} for i in range(len(self.calls))]

    @one_blas_thread()
    def expected(self, precision: Precision) -> dict[str, Expected]:
        each = [self.operator.expect(call, precision) for call in self.calls]
        combined = {}
        for name in each[0]:
            axis = 0 if name in self.calls[0].results else self._gradient_axis(name)
            want, bound = (
                # An array that every mapped call shares gets the sum of their gradients.
                np.sum(parts, axis=0)
                if axis is None
                else np.moveaxis(self._stacked(parts), 0, axis)
                for parts in ([e[name].want for e in each], [e[name].bound for e in each])
            )
            combined[name] = Expected(want, bound)
        if self.transform == "jvp":
            gradients = [combined[f"d{name}"] for name in self.calls[0].differentiable]
            norm = sum((g.want**2).sum() for g in gradients)
            slack = sum((2 * abs(g.want) * g.bound + g.bound**2).sum() for g in gradients)
            combined["jvp"] = Expected(np.asarray(norm), np.asarray(slack))
        return combined

    def _gradient_axis(self, name: str) -> int | None:
        return 0 if self.transform == "vmap-grad" else self.in_axes[name[1:]]

    def _stacked(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(arrays).reshape(self.mapped_shape + arrays[0].shape)


def mapped_shape(case: Case) -> tuple[int, ...]:
    return (2, 3) if case.has("vmap-nested") else (3,) if case.has("vmap") else ()


def pose(
    operator: Operator, declaration: Declaration, case: Case, sizes: Mapping[str, int], seed: int
) -> Problem:
    transform, shape = case["transform"], mapped_shape(case)
    mapped = operator.mapped.get(transform) if shape else ()
    calls = [
        operator.call(case, declaration, sizes, Draws(seed, index, mapped))
        for index in range(prod(shape))
    ]
    in_axes = {
        name: None
        if mapped is not None and name not in mapped
        else int(transform == "vmap-axis-1" and array.ndim > 0)
        for name, array in calls[0].arrays.items()
    }
    return Problem(operator, transform, calls, shape, in_axes)
