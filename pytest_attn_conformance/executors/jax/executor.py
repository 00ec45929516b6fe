"""Traces and compiles each distinct program of a JAX function once, and runs it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...backends import compilers
from ...backends.devices import sharding_devices
from ...backends.evidence import active
from ...backends.inspection.inspected import Inspected, jit
from ...backends.jaxprs import equations
from ...backends.private import has_own_rule, is_plumbing
from ...contract.executor import Branches, KernelUse, Observation, blaming_the_function
from ...contract.operator import Expected
from ...contract.workload import SHARDED_LETTERS, Workload
from ...targets import Evidence
from .. import branches
from . import cache, script, transforms
from .isolation import isolated, restoring_config

# A program takes 100 to 200 times the size of its lowered text in memory.
KEPT = 3_000_000
"""The text of the programs held for later cases."""
CLEAR_AFTER = 1_500_000
"""JAX's own caches hold on to every program, so they are cleared after this much new text."""


@dataclass(frozen=True)
class JaxProgram:
    evidence: Evidence
    eager: Callable[..., Any] | None
    """For an eager case, what gives the values."""
    executable: Any = None
    inspected: Inspected | None = None
    text_size: int = 0

    def run(self, workload: Workload) -> Observation:
        with _environment(self.evidence):
            outputs = _call(self.eager or self.executable, workload)
        return Observation(*jax.tree.map(np.asarray, outputs))

    def kernel_use(self, workload: Workload) -> KernelUse:
        assert self.inspected, "this program was prepared without check_kernel"
        forward, backward = {"the plain call": 0}, {}
        if workload.differentiable:
            forward["the differentiated call"], backward["the gradients"] = 1, 2
        with _environment(self.evidence):
            report = self.inspected.check(
                partial(_call, self.executable, workload),
                forward,
                backward,
                eager=partial(_call, self.eager, workload) if self.eager else None,
                args=arguments(workload),
            )
        return KernelUse(report.ok, report.explanation)


class JaxExecutor:
    differentiates = True

    def __init__(
        self, function: Callable[..., Any], evidence: Evidence, cache_folder: Path | None = None
    ) -> None:
        self.evidence = evidence
        self._function = function
        self._cache_folder = cache_folder
        self._kept: dict[tuple[str, bool], JaxProgram] = {}
        self._uncleared = 0
        self._has_rules = False

    def prepare(self, workload: Workload, check_kernel: bool, keep: bool) -> JaxProgram:
        key = (workload.signature, check_kernel)
        if not keep:
            return self._kept.get(key) or self._new_program(workload, check_kernel)
        program = self._kept.pop(key, None) or self._new_program(workload, check_kernel)
        self._kept[key] = program
        while len(self._kept) > 1 and sum(p.text_size for p in self._kept.values()) > KEPT:
            del self._kept[next(iter(self._kept))]
        return program

    def branches(self, workload: Workload) -> Branches | None:
        def jaxpr(workload: Workload) -> Any:
            return jit(transformed(self._function, workload)).trace(*_shapes(workload)).jaxpr

        def trace() -> None:
            # Differentiating takes most of the time, and runs no code of the function's but rules.
            if not self._has_rules:
                plain = jaxpr(replace(workload, differentiable=()))
                self._has_rules = any(map(has_own_rule, equations(plain)))
            if self._has_rules:
                jaxpr(workload)

        with _environment(self.evidence):
            return branches.record(trace, is_plumbing)

    def forget_traces(self) -> None:
        jax.clear_caches()
        self._uncleared = 0

    def temporary_bytes(self, workload: Workload) -> int:
        with _environment(self.evidence), blaming_the_function("compiling"):
            return compilers.temporary_bytes(
                transformed(self._function, workload), _shapes(workload), self.evidence
            )

    def script(self, workload: Workload, expected: Mapping[str, Expected], function: str) -> str:
        return script.write(workload, expected, function, self.evidence)

    def device_works(self) -> bool:
        try:
            with _environment(self.evidence):
                return bool(jax.device_put(np.float32(1)) + 1 == 2)
        except RuntimeError:
            return False

    def release(self) -> None:
        self._kept.clear()

    def _new_program(self, workload: Workload, check_kernel: bool) -> JaxProgram:
        function = transformed(self._function, workload)
        eager = function if workload.transform == "eager" else None
        if eager and not check_kernel:
            return JaxProgram(self.evidence, eager)
        if self._uncleared > CLEAR_AFTER:
            self.forget_traces()
        with _environment(self.evidence):
            args = arguments(workload)
            with blaming_the_function("tracing"):
                traced = jit(function).trace(*args)
            inspected = Inspected(function, args, traced, self.evidence) if check_kernel else None
            with blaming_the_function("compiling"):
                lowered = (inspected or traced).lower()
            text = lowered.as_text()
            self._uncleared += len(text)
            entry = cache.entry(self._cache_folder, lowered, text, workload.signature)
            devices = _devices(workload) or list(jax.tree.leaves(args)[0].devices())
            with blaming_the_function("compiling"):
                executable = cache.compiled(lowered, entry, devices)
        return JaxProgram(self.evidence, eager, executable, inspected, len(text))


@contextmanager
def _environment(evidence: Evidence) -> Iterator[None]:
    """The function is only ever traced or run inside this."""
    with restoring_config(), isolated(), active(evidence):
        yield


def _call(function: Callable[..., Any], workload: Workload) -> Any:
    args = arguments(workload)
    with blaming_the_function("running"):
        return jax.block_until_ready(function(*args))


def transformed(function: Callable[..., Any], workload: Workload) -> Callable[..., Any]:
    # The result outlives the workload, so it must not hold on to the arrays.
    invoke, options = workload.operator.invoke, workload.calls[0].options
    call = partial(invoke, function, options=options, convention=workload.convention)
    return transforms.transformed(call, workload.transform_spec)


def arguments(workload: Workload) -> tuple[Any, ...]:
    spec, devices = workload.transform_spec, _devices(workload)
    return tuple(transforms.place(x, spec, devices) for x in (workload.arrays, workload.cotangents))


def _shapes(workload: Workload) -> tuple[Any, ...]:
    arrays = (workload.arrays, workload.cotangents)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)


def _devices(workload: Workload) -> list[Any] | None:
    return sharding_devices(2) if workload.transform in SHARDED_LETTERS else None
