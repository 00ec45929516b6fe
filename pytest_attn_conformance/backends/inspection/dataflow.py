"""What a program's structure shows of its kernel calls, where altering their results cannot.

Nested jaxprs are read in line, a loop's body once. Equal operations on equal values give one
value, so what remat computes again is the value that it stands for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from . import probes

_SAME_VALUE = {
    "convert_element_type",
    "copy",
    "copy_p",
    "name",
    "reduce_precision",
    "stop_gradient",
}
_SIGNS = {"add": (1, 1), "add_any": (1, 1), "sub": (1, -1), "neg": (-1,)}
_BODIES = ("jaxpr", "call_jaxpr", "body_jaxpr")


@dataclass(eq=False)
class _Value:
    kernels: frozenset["_Value"] = frozenset()
    """The forward calls whose results it depends on, other than by way of a backward kernel."""
    terms: dict["_Value", float] = field(default_factory=dict)
    """If it is a sum: the factor of each summand."""
    number: float | None = None
    forms: Sequence["_Value"] = ()
    """The values that it is another form of: scaled, transposed, padded or packed."""
    users: list["_Value"] = field(default_factory=list)
    """What plain operations make of it."""
    read_backward: bool = False


class Dataflow:
    """Of a jaxpr that has its probes, which mark the kernel calls."""

    def __init__(self, jaxpr: Any) -> None:
        self._calls: dict[int, _Value] = {}
        self._numbered: dict[Any, list[_Value]] = {}
        self._cancelled: set[_Value] = set()
        self._results: list[_Value] = []
        self._results.extend(self._read(jaxpr, [_Value() for _ in jaxpr.in_avals], ()))

    def call(self, site: int) -> object:
        """The same object for a forward call and for its repetitions under remat."""
        return self._calls.get(site, site)

    def is_cancelled(self, site: int) -> bool:
        """As in `fused + stop_gradient(plain - fused)`, where only rounding errors are left."""
        call = self._calls.get(site)
        return call in self._cancelled and all(call not in x.kernels for x in self._results)

    def is_frozen(self, site: int) -> bool:
        """Whether no gradient passes through the forward call.

        Any backward pass of it, fused or plain, reads its query or something made of that. One
        that sees the query only by way of the call's results has stopped short of it.
        """
        call = self._calls[site]
        query = _reachable(call.forms, lambda value: value.forms)
        beside = _reachable(query, lambda x: [y for y in x.users if call not in y.kernels])
        return not any(value.read_backward for value in beside)

    def _read(
        self, jaxpr: Any, arguments: Sequence[_Value], outer: tuple[str, ...]
    ) -> list[_Value]:
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=True))

        def value(var: Any) -> _Value:
            if not isinstance(var, core.Literal):
                return values.setdefault(var, _Value())
            number = float(var.val) if _is_float(var) and not np.ndim(var.val) else None
            return self._numbered.setdefault(repr(var.val), [_Value(number=number)])[0]

        for eqn, after in zip(jaxpr.eqns, [*jaxpr.eqns[1:], None], strict=False):
            inputs = [value(var) for var in eqn.invars]
            names = outer + tuple(entry.name for entry in eqn.source_info.name_stack.stack)
            probe = after.params if after and probes.is_probe(after) else None
            results = None if probe else self._nested(eqn, inputs, names)
            if results is None:
                for x in inputs:
                    x.read_backward |= _is_backward(names)
                results = self._kernel(eqn, inputs, **probe) if probe else self._plain(eqn, inputs)
            values.update(zip(eqn.outvars, results, strict=True))
        return [value(var) for var in jaxpr.outvars]

    def _nested(self, eqn: Any, inputs: list[_Value], names: tuple[str, ...]) -> Any:
        """The results of an equation that only calls jaxprs on its last operands, else None."""
        name, count = eqn.primitive.name, len(eqn.outvars)
        bodies = eqn.params.get("branches") or [eqn.params[k] for k in _BODIES if k in eqn.params]
        inner = [getattr(body, "jaxpr", body) for body in bodies]
        if not inner or any(len(j.outvars) != count or len(j.invars) > len(inputs) for j in inner):
            return None
        # From the second trip on, what a loop carries is not the value that it started from.
        start, carried = _carry(eqn, inner[0])
        inputs = [*inputs]
        inputs[start : start + carried] = [_made_of([x], [x]) for x in inputs[start:][:carried]]
        branches = [self._read(j, inputs[len(inputs) - len(j.invars) :], names) for j in inner]
        merged = count if name == "cond" else carried
        results = list(zip(*branches, strict=True))
        return [_made_of(x, x) if n < merged else x[0] for n, x in enumerate(results)]

    def _kernel(self, eqn: Any, inputs: list[_Value], site: int, backward: bool) -> list[_Value]:
        if backward:
            return [_Value() for _ in eqn.outvars]
        key = _key(eqn, inputs)
        if key not in self._numbered:
            # The query, or an LSTM's input. Layers may share the others, such as a bias.
            floats = [x for x, var in zip(inputs, eqn.invars, strict=True) if _is_float(var)]
            call = _Value(forms=floats[:1])
            kernels = frozenset([call]).union(*(x.kernels for x in inputs))
            self._numbered[key] = [call, *(_Value(kernels) for _ in eqn.outvars)]
        self._calls[site], *results = self._numbered[key]
        return results

    def _plain(self, eqn: Any, inputs: list[_Value]) -> list[_Value]:
        floats = all(map(_is_float, (*eqn.invars, *eqn.outvars)))
        if probes.is_probe(eqn) or (eqn.primitive.name in _SAME_VALUE and floats):
            return inputs
        if eqn.effects:  # What is written to a ref is a result too.
            self._results += inputs
            return [_made_of(inputs) for _ in eqn.outvars]
        key = _key(eqn, inputs)
        if key not in self._numbered:
            self._numbered[key] = [_made_of(inputs, _forms(eqn, inputs, v)) for v in eqn.outvars]
            if floats and (summands := _summands(eqn, inputs)):
                self._add_up(self._numbered[key][0], summands)
        return self._numbered[key]

    def _add_up(self, total: _Value, summands: Sequence[tuple[_Value, float]]) -> None:
        terms: dict[_Value, float] = {}
        for summand, outer in summands:
            for term, factor in (summand.terms or {summand: 1.0}).items():
                terms[term] = terms.get(term, 0.0) + outer * factor
        left = frozenset().union(*(term.kernels for term, factor in terms.items() if factor))
        self._cancelled |= total.kernels - left
        total.terms, total.kernels = terms, left


def _made_of(inputs: Sequence[_Value], forms: Sequence[_Value] = ()) -> _Value:
    value = _Value(frozenset().union(*(x.kernels for x in inputs)), forms=forms)
    for x in inputs:
        x.users.append(value)
    return value


def _key(eqn: Any, inputs: Sequence[_Value]) -> Any:
    return eqn.primitive.name, repr(eqn.params), tuple(inputs)


def _is_backward(names: tuple[str, ...]) -> bool:
    """What remat repeats there belongs to the forward pass."""
    marks = [name for name in names if name in ("transpose", "rematted_computation")]
    return marks[-1:] == ["transpose"]


def _is_float(var: Any) -> bool:
    return hasattr(var.aval, "dtype") and jnp.issubdtype(var.aval.dtype, jnp.floating)


def _forms(eqn: Any, inputs: Sequence[_Value], result: Any) -> list[_Value]:
    """A projection makes a new value, and a small operand, such as a scale, is shared by many."""
    name = eqn.primitive.name
    if name in ("dot_general", "conv_general_dilated") or not _is_float(result):
        return []
    size = math.prod(result.aval.shape)
    return [
        x
        for x, var in zip(inputs, eqn.invars, strict=True)
        if _is_float(var) and var.aval.shape
        if math.prod(var.aval.shape) == size or name in ("pad", "concatenate")
    ]


def _summands(eqn: Any, inputs: Sequence[_Value]) -> list[tuple[_Value, float]]:
    if eqn.primitive.name == "mul":
        pairs = (inputs, inputs[::-1])
        return [(x, factor.number) for x, factor in pairs if factor.number][:1]
    return list(zip(inputs, _SIGNS.get(eqn.primitive.name, ()), strict=False))


def _carry(eqn: Any, body: Any) -> tuple[int, int]:
    """Where a loop's carried operands start, and how many there are."""
    if eqn.primitive.name not in ("scan", "while"):
        return 0, 0

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        ranks = [[getattr(var.aval, "ndim", 0) for var in each] for each in (outer, inner)]
        return sum(a == b for a, b in zip(*ranks, strict=True))

    count = unstacked(eqn.outvars, body.outvars)
    end = unstacked(eqn.invars, body.invars) if eqn.primitive.name == "scan" else len(eqn.invars)
    return end - count, count


def _reachable(start: Any, following: Any) -> set[_Value]:
    found, waiting = set(start), list(start)
    while waiting:
        new = set(following(waiting.pop())) - found
        found |= new
        waiting += new
    return found
