"""Find the calls of fused kernels in a jaxpr, and put a probe behind each."""

import itertools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax

from ....frames import PACKAGE, is_ours
from ....targets import Evidence, is_custom
from ...calls import INTERPRETED, USED, FusedCall
from ..jaxprs import equations, map_nested, with_equations, within
from ..simulation.interpreters import kernel_name
from . import hlo, probes
from .foreign import PALLAS, Foreign, as_one_call

_CUDNN = re.compile(r"(dot_product_attention(?:_fp8)?|rnn)_(fwd|bwd)(?:_wrapper)?")
_CALLER = os.path.join(PACKAGE, "frameworks", "jax", "transforms.py")
_JAX = os.path.dirname(jax.__file__) + os.sep


@dataclass(frozen=True)
class Site:
    """A call, its probe's number, and the (number, branch) of each `cond` around it."""

    index: int
    call: FusedCall
    branches: tuple[tuple[int, int], ...]
    path: tuple[tuple[str, str], ...]
    """The file and name of each function that led to it, innermost first."""


@dataclass(frozen=True)
class _Place:
    source: str = "a line inside JAX"
    names: tuple[Any, ...] = ()
    control_flow: tuple[str, ...] = ()
    branches: tuple[tuple[int, int], ...] = ()
    trips: int = 1


def _source(eqn: Any, outer: str) -> str:
    for frame in getattr(eqn.source_info.traceback, "frames", ()):
        if frame.file_name == _CALLER:
            break  # A suite called the function, and the frames above are pytest's.
        if not (frame.file_name.startswith(_JAX) or is_ours(frame.file_name)):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
        if frame.function_name.startswith("trace_to_jaxpr") and outer != _Place.source:
            break  # The frames above belong to whoever happened to trace this jaxpr first.
    return outer


def _path(eqn: Any) -> tuple[tuple[str, str], ...]:
    frames = getattr(eqn.source_info.traceback, "frames", ())
    return tuple((frame.file_name, frame.function_name.rpartition(".")[2]) for frame in frames)


def _transforms(names: tuple[Any, ...]) -> list[str]:
    return [entry.name for entry in names if type(entry).__name__ == "Transform"]


def is_differentiated(jaxpr: Any) -> bool:
    stacks = (eqn.source_info.name_stack.stack for eqn in equations(jaxpr))
    return any("transpose" in _transforms(stack) for stack in stacks)


def _finder(evidence: Evidence) -> Callable[[Any], tuple[str, str] | None]:
    """For an equation that calls a kernel, the backend and the kernel's name."""
    backend, foreign = evidence.backend or "", Foreign(evidence.target)

    def built_in(eqn: Any) -> tuple[str, str] | None:
        if cudnn := _CUDNN.fullmatch(eqn.primitive.name):
            return "cudnn", "cuDNN LSTM" if cudnn[1] == "rnn" else "cuDNN attention"
        if eqn.primitive.name not in PALLAS:
            return None
        name = kernel_name(eqn.params)
        return "splash" if name.startswith("splash_") else "pallas", name

    def custom(eqn: Any) -> tuple[str, str] | None:
        if eqn.primitive.name in PALLAS and any(map(hlo.is_pallas, backend.split("|"))):
            return backend, kernel_name(eqn.params)
        named = (name for name in foreign.custom_calls(eqn) if hlo.is_named(name, backend))
        return next(((backend, name) for name in named), None)

    return custom if is_custom(evidence.backend) else built_in


def _describe(kernel: Any, backend: str, name: str, place: _Place) -> FusedCall:
    transposed = "transpose" in _transforms(place.names)
    rematerialised = any(entry.name == "rematted_computation" for entry in place.names)
    if backend == "cudnn":
        backward = "_bwd" in kernel.primitive.name
    elif backend == "splash":
        backward = "_fwd" not in name
    else:
        backward = transposed and not rematerialised
    return FusedCall(
        backend,
        name,
        "backward" if backward else "forward",
        place.source,
        place.control_flow,
        recomputed=transposed and not backward,
        runs=place.trips,
        status=INTERPRETED if kernel.params.get("interpret") else USED,
    )


def _enter(place: _Place, eqn: Any, number: int, branch: int) -> _Place:
    name = eqn.primitive.name
    if name == "scan":
        name = f"scan of {eqn.params['length']}"
        place = replace(place, trips=place.trips * eqn.params["length"])
    elif name == "cond":
        name = f"cond branch {branch}"
        place = replace(place, branches=(*place.branches, (number, branch)))
    elif name.startswith(("remat", "checkpoint")):
        name = "remat"
    elif name not in ("while", "shard_map"):
        return place
    return replace(place, control_flow=(*place.control_flow, name))


def instrument(jaxpr: Any, evidence: Evidence, dropout: bool) -> tuple[Any, list[Site]]:
    """The jaxpr with a probe behind each kernel call, and those calls.

    cuDNN draws a new dropout mask on every run, which would pass for a probe's doing. So turn
    `dropout` off, unless the values are needed.
    """
    sites: list[Site] = []
    numbers, find = itertools.count(), _finder(evidence)

    def visit_equation(eqn: Any, outer: _Place) -> list[Any]:
        if not any(map(find, within(eqn))):
            return [eqn]
        names = outer.names + tuple(eqn.source_info.name_stack.stack)
        place = replace(outer, source=_source(eqn, outer.source), names=names)
        for kernel in as_one_call(eqn):
            if not (found := find(kernel)):
                continue
            call = _describe(kernel, *found, place)
            sites.append(Site(len(sites), call, place.branches, _path(eqn)))
            if not dropout and eqn.params.get("dropout_rate"):
                eqn = eqn.replace(params={**eqn.params, "dropout_rate": 0.0})
            # The LSTM's fourth result is cuDNN's opaque scratch space.
            results = 3 if eqn.primitive.name == "rnn_fwd" else None
            return probes.attach(eqn, len(sites) - 1, call.direction == "backward", results)
        number = next(numbers)
        return [map_nested(eqn, lambda inner, n: visit(inner, _enter(place, eqn, number, n)))]

    def visit(inner: Any, place: _Place) -> Any:
        eqns = [new for eqn in inner.eqns for new in visit_equation(eqn, place)]
        return with_equations(inner, eqns)

    return visit(jaxpr, _Place()), sites
