"""What a program's structure shows of its kernel calls, where altering their results cannot.

Nested jaxprs are read in line, a loop's body once. Equal operations on equal values give one
value, so what remat computes again is the value that it stands for.
"""

import functools
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from . import probes
from .results import is_ref

_SAME_VALUE = ("convert_element_type", "copy", "name", "reduce_precision", "stop_gradient")
_REARRANGING = ("broadcast_in_dim", "reshape", "slice", "squeeze", "transpose")
_SIGNS = {"add": (1, 1), "add_any": (1, 1), "sub": (1, -1), "neg": (-1,)}
_BODIES = ("jaxpr", "call_jaxpr", "body_jaxpr")


@dataclass(eq=False)
class _Value:
    inputs: Sequence["_Value"] = ()
    origins: int = 0
    """A bit for each argument, constant and update that it is made of."""
    calls: int = 0
    """A bit for each forward call that it depends on, other than through a backward kernel."""
    backward: bool = False
    """Whether the backward pass makes it."""
    terms: dict["_Value", float] = field(default_factory=dict)
    """If it is a sum: the factor of each summand."""
    number: float | None = None


class Dataflow:
    """Of a closed jaxpr that has its probes, which mark the kernel calls."""

    def __init__(self, jaxpr: Any, args: Sequence[Any]) -> None:
        self._numbered: dict[Hashable, list[_Value]] = {}
        self._origins: dict[Hashable, _Value] = {}
        self._numpy_constants = 0
        self._sites: dict[int, list[_Value]] = {}
        self._bits: dict[_Value, int] = {}  # For each result of a forward call, the call's bit.
        self._cancelled = 0
        self._zeroed = 0
        self._results: list[_Value] = []
        arguments = [self._origin(var) for var in jaxpr.jaxpr.invars]
        for argument, given in zip(arguments, args, strict=True):
            argument.number = _number(given)
        self._results.extend(self._read(jaxpr, arguments, ()))
        self._live = _ancestors(self._results)
        self._read_backward = {x for value in self._live if value.backward for x in value.inputs}

    def is_live(self, site: int) -> bool:
        return not self._live.isdisjoint(self._sites.get(site, ()))

    def layer(self, site: int) -> Hashable:
        """The same for a forward call and its repetitions, and for the backward calls of one."""
        result = self._sites[site][0]
        return (
            self._bits.get(result) or _union(self._bits.get(x, 0) for x in result.inputs) or result
        )

    def is_cancelled(self, site: int) -> bool:
        """As in `fused + stop_gradient(plain - fused)`, where only rounding errors are left."""
        return self._is_lost(site, self._cancelled & ~self._zeroed)

    def is_zeroed(self, site: int) -> bool:
        """As in `0 * fused + plain`, which the compiler keeps."""
        return self._is_lost(site, self._zeroed)

    def _is_lost(self, site: int, among: int) -> bool:
        bit = self._bits.get(self._sites[site][0], 0) if site in self._sites else 0
        return bool(bit & among & ~_union(x.calls for x in self._results))

    def is_frozen(self, site: int) -> bool:
        """Whether no gradient passes through the forward call.

        Any backward pass of it, fused or plain, needs its query and key. So it reads all that they
        are made of, and not only by way of the call's results.
        """
        result = self._sites[site][0]
        needed = _union(x.origins for x in result.inputs[:2])
        read = _union(x.origins for x in self._read_backward if not x.calls & self._bits[result])
        # A NumPy constant may be there twice, so that one copy going unread shows little.
        return bool((needed & ~self._numpy_constants or needed) & ~read)

    def _origin(self, key: Hashable) -> _Value:
        return self._origins.setdefault(key, _Value(origins=1 << len(self._origins)))

    def _read(self, closed: Any, arguments: Sequence[_Value], outer: tuple[str, ...]) -> Any:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for var, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False):
            values[var] = self._origin(id(constant))
            values[var].number = _number(constant)
            self._numpy_constants |= 0 if isinstance(constant, jax.Array) else values[var].origins

        def value(var: Any) -> _Value:
            if not isinstance(var, core.Literal):
                return values.setdefault(var, _Value())
            number = float(var.val) if _is_float(var) and not np.ndim(var.val) else None
            return self._numbered.setdefault(repr(var.val), [_Value(number=number)])[0]

        for eqn, after in zip(jaxpr.eqns, [*jaxpr.eqns[1:], None], strict=False):
            inputs = [value(var) for var in eqn.invars]
            names = outer + tuple(entry.name for entry in eqn.source_info.name_stack.stack)
            if after and probes.is_probe(after):
                results = self._kernel(eqn, inputs, **after.params)
            elif (results := self._nested(eqn, inputs, names)) is None:
                results = self._plain(eqn, inputs, _is_backward(names))
            values.update(zip(eqn.outvars, results, strict=True))
        return [value(var) for var in jaxpr.outvars]

    def _nested(self, eqn: Any, inputs: list[_Value], names: tuple[str, ...]) -> Any:
        """The results of an equation that only calls jaxprs on its last operands, else None."""
        name, count = eqn.primitive.name, len(eqn.outvars)
        bodies = eqn.params.get("branches") or [eqn.params[k] for k in _BODIES if k in eqn.params]
        inner = [getattr(body, "jaxpr", body) for body in bodies]
        if not inner or name == "pallas_call":
            return None
        if any(len(j.outvars) != count or len(j.invars) > len(inputs) for j in inner):
            return None
        # From the second trip on, what a loop carries is not the value that it started from.
        start, carried = _carry(eqn, inner[0])
        carry = [_made_of([x]) for x in inputs[start:][:carried]]
        inputs = [*inputs[:start], *carry, *inputs[start + carried :]]
        operands = inputs[len(inputs) - len(inner[0].invars) :]
        results = list(zip(*(self._read(body, operands, names) for body in bodies), strict=True))
        for first, later in zip(carry, results, strict=False):
            first.inputs = [*first.inputs, *later]
        merged = count if name == "cond" else carried
        return [_made_of(x) if n < merged else x[0] for n, x in enumerate(results)]

    def _kernel(self, eqn: Any, inputs: list[_Value], site: int, backward: bool) -> list[_Value]:
        floats = [x for x, var in zip(inputs, eqn.invars, strict=True) if _is_float(var)]
        inputs = [*floats, *(x for x in inputs if x not in floats)]
        if (key := _key(eqn, inputs)) not in self._numbered:
            self._numbered[key] = [_made_of(inputs, backward) for _ in eqn.outvars]
            for result in self._numbered[key]:
                if backward:
                    result.origins = result.calls = 0
                else:
                    self._bits[result] = 1 << site
                    result.calls |= 1 << site
        self._sites[site] = self._numbered[key]
        return self._sites[site]

    def _plain(self, eqn: Any, inputs: list[_Value], backward: bool) -> list[_Value]:
        name, floats = eqn.primitive.name, all(map(_is_float, (*eqn.invars, *eqn.outvars)))
        if probes.is_probe(eqn) or (name in _SAME_VALUE and floats):
            return inputs
        if any(map(is_ref, eqn.invars)):  # What is written to a ref is a result, and may be read.
            self._results += inputs[1:]
            return [_made_of([*inputs, *self._results], backward) for _ in eqn.outvars]
        if (key := _key(eqn, inputs)) not in self._numbered:
            self._numbered[key] = [_made_of(inputs, backward) for _ in eqn.outvars]
            if not backward and any(x.backward for x in inputs):
                for update in self._numbered[key]:  # What follows it belongs to the next step.
                    update.origins |= self._origin(update).origins
            if floats and name in _REARRANGING and len(inputs) == 1 and inputs[0].terms:
                terms = inputs[0].terms.items()
                moved = [(self._plain(eqn, [term], backward)[0], factor) for term, factor in terms]
                self._add_up(self._numbered[key][0], moved)
            elif floats and (summands := _summands(name, inputs)):
                self._add_up(self._numbered[key][0], summands)
        return self._numbered[key]

    def _add_up(self, total: _Value, summands: Sequence[tuple[_Value, float]]) -> None:
        for summand, outer in summands:
            self._zeroed |= 0 if outer else summand.calls
            for term, factor in (summand.terms or {summand: 1.0}).items():
                total.terms[term] = total.terms.get(term, 0.0) + outer * factor
        left = _union(term.calls for term, factor in total.terms.items() if factor)
        self._cancelled |= total.calls & ~left
        total.calls = left


def _union(bits: Iterable[int]) -> int:
    return functools.reduce(operator.or_, bits, 0)


def _made_of(inputs: Sequence[_Value], backward: bool = False) -> _Value:
    return _Value(
        inputs, _union(x.origins for x in inputs), _union(x.calls for x in inputs), backward
    )


def _ancestors(values: Sequence[_Value]) -> set[_Value]:
    found, waiting = set(values), list(values)
    while waiting:
        new = set(waiting.pop().inputs) - found
        found |= new
        waiting += new
    return found


def _key(eqn: Any, inputs: Sequence[_Value]) -> Hashable:
    return eqn.primitive.name, repr(eqn.params), tuple(inputs)


def _is_backward(names: tuple[str, ...]) -> bool:
    """What remat repeats there belongs to the forward pass."""
    marks = [name for name in names if name in ("transpose", "rematted_computation")]
    return marks[-1:] == ["transpose"]


def _is_float(var: Any) -> bool:
    return hasattr(var.aval, "dtype") and jnp.issubdtype(var.aval.dtype, jnp.floating)


def _number(value: Any) -> float | None:
    known = isinstance(value, jax.Array | np.ndarray) and not isinstance(value, jax.core.Tracer)
    is_number = known and not value.ndim and jnp.issubdtype(value.dtype, jnp.floating)
    return float(value) if is_number else None


def _summands(operation: str, inputs: Sequence[_Value]) -> list[tuple[_Value, float]]:
    if operation == "mul":
        pairs = (inputs, inputs[::-1])
        return [(x, factor.number) for x, factor in pairs if factor.number is not None][:1]
    return list(zip(inputs, _SIGNS.get(operation, ()), strict=False))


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
