"""Traces and compiles each distinct program of a JAX function once, and runs it."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...core.call import Expected
from ...core.executor import Branches, KernelUse, Observation, blaming_the_function
from ...core.sequences import REPEATED
from ...core.workload import Workload
from ...errors import CannotRun, is_out_of_memory
from ...targets import Evidence
from .. import branches
from . import cache, compilers, matmuls, script, transforms
from .inspection.inspected import Inspected, jit
from .jaxprs import as_function, equations
from .placement import Placement
from .private import has_own_rule, is_plumbing
from .simulation import dots, interpreters
from .simulation.stand_ins import own_limits

# A program takes 100 to 200 times the size of its lowered text in memory.
KEPT = 1_000_000
"""The text of the programs held for later cases."""
CLEAR_AFTER = 1_000_000
"""JAX's own caches hold on to every program, so they are cleared after this much new text."""


@dataclass(frozen=True)
class JaxProgram:
    placement: Placement
    eager: Callable[..., Any] | None
    """For an eager case, what gives the values."""
    executable: Any = None
    inspected: Inspected | None = None
    text_size: int = 0
    matmul_roundoff: float = 0.0
    slow: bool = False
    watched: list[Callable[..., Any]] = field(default_factory=list)
    """The program in the TPU's own interpreter, if that is to make the next run."""

    def run(self, workload: Workload) -> Observation:
        outputs, notes = None, []
        with self.placement.entered(workload):
            try:
                if self.watched:
                    outputs = self._call(self.watched.pop(), workload, own_interpreter=True)
            except CannotRun as gap:
                notes = [f"bounds and races are not checked: in the TPU's own interpreter, {gap}"]
            outputs = outputs or self._call(self.eager or self.executable, workload, self.slow)
        return replace(Observation(*jax.tree.map(np.asarray, outputs)), notes=notes)

    def kernel_use(self, workload: Workload) -> KernelUse:
        assert self.inspected, "this program was prepared without check_kernel"
        forward, backward = {"the plain call": 0}, {}
        if workload.differentiable:
            forward["the differentiated call"], backward["the gradients"] = 1, 2
        executable, eager = self.executable, self.eager
        with self.placement.entered(workload):
            if self.slow:  # The probes would run it three more times.
                self.inspected.stand_in()
                executable, eager = self.inspected.probed, None
            report = self.inspected.check(
                partial(self._call, executable, workload),
                forward,
                backward,
                eager=partial(self._call, eager, workload) if eager else None,
                args=self.placement.arguments(workload),
            )
        return KernelUse(report.ok, report.explanation)

    def _call(
        self, function: Callable[..., Any], workload: Workload, own_interpreter: bool = False
    ) -> Any:
        args = self.placement.arguments(workload)
        races = interpreters.raising_races() if own_interpreter else nullcontext()
        with blaming_the_function("running"), races, own_limits():
            return jax.block_until_ready(function(*args))


class JaxExecutor:
    traces = True

    def __init__(
        self,
        function: Callable[..., Any],
        evidence: Evidence,
        cache_folder: Path | None = None,
        all_devices: bool = False,
    ) -> None:
        self.evidence = evidence
        self._placement = Placement(evidence, all_devices)
        self._function = function
        self._cache_folder = cache_folder
        self._kept: dict[tuple[str, bool], JaxProgram] = {}
        self._uncleared = 0
        self._has_rules = False

    def prepare(self, workload: Workload, check_kernel: bool, keep: bool) -> JaxProgram:
        program = self._program(workload, check_kernel, keep)
        simulated_tpu = self.evidence.target.platform == "tpu" and self.evidence.level != "device"
        # That interpreter takes seconds for a call, so only these few cases get it.
        if not (simulated_tpu and workload.case.has(REPEATED)) or program.slow:
            return program
        with self._placement.entered(workload), blaming_the_function("tracing"):
            traced = jit(transformed(self._function, workload)).trace(*_shapes(workload))
            watched = interpreters.in_the_tpus_own(traced.jaxpr)
        return replace(program, watched=[jit(as_function(watched, traced))]) if watched else program

    def _program(self, workload: Workload, check_kernel: bool, keep: bool) -> JaxProgram:
        key = (workload.signature, check_kernel)
        if not keep:
            return self._kept.get(key) or self._new_program(workload, check_kernel)
        program = self._kept.pop(key, None) or self._new_program(workload, check_kernel)
        self._kept[key] = program
        while len(self._kept) > 1 and sum(p.text_size for p in self._kept.values()) > KEPT:
            del self._kept[next(iter(self._kept))]
        return program

    def lower(self, workload: Workload, check_kernel: bool) -> tuple[Observation, KernelUse | None]:
        function = transformed(self._function, workload)
        with self._placement.entered(workload):
            args = self._placement.arguments(workload)
            with blaming_the_function("tracing"):
                traced = jit(function).trace(*args)
            inspected = Inspected(function, args, traced, self.evidence)
            with blaming_the_function("compiling"):
                inspected.stand_in()
        program = JaxProgram(self._placement, None, inspected.probed, inspected)
        return Observation(*traced.out_info), program.kernel_use(workload) if check_kernel else None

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

        with self._placement.entered(workload):
            return branches.record(trace, is_plumbing)

    def forget_traces(self) -> None:
        jax.clear_caches()
        self._uncleared = 0

    def temporary_bytes(self, workload: Workload) -> int:
        with self._placement.entered(workload), blaming_the_function("compiling"):
            return compilers.temporary_bytes(
                transformed(self._function, workload), _shapes(workload), self.evidence
            )

    def script(self, workload: Workload, expected: Mapping[str, Expected], function: str) -> str:
        with self._placement.entered(workload):
            devices = jax.local_device_count() if self._placement.all_devices else 1
            devices = len(self._placement.devices(workload) or ()) or devices
        return script.write(workload, expected, function, self.evidence, devices)

    def device_works(self) -> bool:
        if self.evidence.computed_on == "cpu":
            return True
        try:
            with self._placement.entered():
                return bool(jax.device_put(np.float32(1)) + 1 == 2)
        except RuntimeError as error:
            return is_out_of_memory(error)

    def release(self) -> None:
        self._kept.clear()
        if self._cache_folder:
            cache.prune(self._cache_folder)

    def _new_program(self, workload: Workload, check_kernel: bool) -> JaxProgram:
        function = transformed(self._function, workload)
        eager = function if workload.transform == "eager" else None
        if eager and not check_kernel:
            return JaxProgram(
                self._placement, eager, matmul_roundoff=self._eager_roundoff(workload)
            )
        if self._uncleared > CLEAR_AFTER:
            self.forget_traces()
        with self._placement.entered(workload):
            args = self._placement.arguments(workload)
            with blaming_the_function("tracing"):
                traced = jit(function).trace(*args)
            inspected = Inspected(function, args, traced, self.evidence) if check_kernel else None
            with blaming_the_function("compiling"), own_limits():
                lowered = (inspected or traced).lower()
            text = lowered.as_text()
            self._uncleared += len(text)
            entry = cache.entry(self._cache_folder, lowered, text, workload.signature)
            devices = self._placement.devices(workload) or list(jax.tree.leaves(args)[0].devices())
            with blaming_the_function("compiling"), own_limits():
                executable = cache.compiled(lowered, text, entry, devices)
        roundoff = self._roundoff(traced.jaxpr)
        slow = interpreters.is_slow(traced.jaxpr, text)
        return JaxProgram(self._placement, eager, executable, inspected, len(text), roundoff, slow)

    def _eager_roundoff(self, workload: Workload) -> float:
        if self.evidence.target.platform == "cpu":
            return 0.0
        function = transformed(self._function, replace(workload, transform="jit"))
        with self._placement.entered(workload), suppress(Exception):  # It need not be traceable.
            return self._roundoff(jit(function).trace(*_shapes(workload)).jaxpr)
        return matmuls.roundoff(self.evidence.computed_on)

    def _roundoff(self, jaxpr: Any) -> float:
        """A simulated chip rounds only where an algorithm is named."""
        if self.evidence.target.platform == "cpu":
            return 0.0
        return max(dots.matmul_roundoff(jaxpr), matmuls.roundoff(self.evidence.computed_on, jaxpr))


def transformed(function: Callable[..., Any], workload: Workload) -> Callable[..., Any]:
    # The result outlives the workload, so it must not hold on to the arrays.
    options, calling = workload.calls[0].options, workload.calling
    return transforms.transformed(function, options, calling, workload.transformation)


def _shapes(workload: Workload) -> tuple[Any, ...]:
    arrays = (workload.arrays, workload.cotangents)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)
