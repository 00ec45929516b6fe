"""The calls of compiled code that is neither XLA's nor cuDNN's: Pallas, the FFI, and the
primitives of libraries such as jax-triton."""

import functools
import sys
from typing import Any

import jax
from jax.extend import core

from ....targets import Target
from ...holdings import is_a
from ..jaxprs import map_nested, with_equations, within
from ..simulation import interpreters, stand_ins
from . import hlo, probes

PALLAS = (*interpreters.PRIMITIVES, "core_map")


def _jax_primitives() -> set[Any]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.")]
    return {x for module in modules for x in vars(module).values() if is_a(x, core.Primitive)}


class Foreign:
    def __init__(self, chip: Target) -> None:
        self._platform = chip.lowering_platform
        self._names: dict[Any, list[str]] = {}

    @functools.cached_property
    def _ordinary(self) -> set[Any]:
        return _jax_primitives()

    def custom_calls(self, eqn: Any) -> list[str]:
        """The names that an equation lowers to, apart from those of a Pallas kernel."""
        if eqn.primitive.name == "ffi_call":
            return [eqn.params["target_name"]]
        nests = any(inner is not eqn for inner in within(eqn))
        if nests or eqn.primitive in self._ordinary or probes.is_probe(eqn):
            return []
        if eqn not in self._names:
            self._names[eqn] = self._lowered_alone(eqn)
        return self._names[eqn]

    def _lowered_alone(self, eqn: Any) -> list[str]:
        shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in eqn.invars]
        try:
            traced = jax.jit(functools.partial(eqn.primitive.bind, **eqn.params)).trace(*shapes)
            lowered = traced.lower(lowering_platforms=(self._platform,))
        except Exception:  # Lowering the whole program says what is wrong, if anything is.
            return []
        return hlo.lowered_calls(lowered)

    def replaced(self, jaxpr: Any) -> Any:
        """The jaxpr with a stand-in for each of them, and for what a model may not answer."""

        def is_foreign(eqn: Any) -> bool:
            unanswered = eqn.primitive.name in PALLAS or stand_ins.may_be_left_open(eqn)
            return unanswered or bool(self.custom_calls(eqn))

        def changed(eqn: Any) -> Any:
            if any(map(is_foreign, as_one_call(eqn))):
                return stand_ins.for_equation(eqn)
            return map_nested(eqn, lambda inner, _: self.replaced(inner))

        return with_equations(jaxpr, [changed(eqn) for eqn in jaxpr.eqns])


def as_one_call(eqn: Any) -> list[Any]:
    """The equations that count as this one. XLA may swap the body of a `custom_partitioning`,
    and a `core_map` has its results only once the `run_state` around it ends."""
    name = eqn.primitive.name
    if name == "custom_partitioning":
        return list(within(eqn))
    if name == "run_state":
        return [inner for inner in within(eqn) if inner.primitive.name == "core_map"]
    return [eqn]
