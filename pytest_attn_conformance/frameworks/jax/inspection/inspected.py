"""The proof that fused kernels compute a traced function's values."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ....targets import Evidence, is_custom, kernel_label
from ...calls import (
    MATERIAL,
    NOT_IN_HLO,
    NOT_RUN,
    UNUSED,
    FusedCall,
    KernelReport,
    changes,
    few,
    listed,
)
from .. import compilers
from ..jaxprs import as_function, equations
from ..simulation import questions, rules, stand_ins
from ..simulation.custom_call import left_open
from . import hlo, probes
from .foreign import Foreign
from .sites import instrument
from .swallowed import Swallowed, by_tracing


def _as_floats(tree: Any) -> Iterator[np.ndarray]:
    leaves = jax.tree.leaves(tree)
    arrays = [x for x in leaves if jax.dtypes.issubdtype(x.dtype, np.number) or x.dtype == bool]
    return (np.abs(x) if np.iscomplexobj(x) else np.asarray(x, np.float64) for x in arrays)


def distances(before: Any, after: Any) -> list[float]:
    return changes(_as_floats(before), _as_floats(after))


def jit(fn: Callable[..., Any]) -> Any:
    # The lowered text identifies a program only if it lists the arguments that go unused too.
    return jax.jit(fn, keep_unused=True)


class Inspected:
    """A traced `fn(*args)`, with a probe behind each kernel call. Use it inside `active()`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        traced: Any,
        evidence: Evidence,
        for_values: bool = True,
        swallowed: Swallowed | None = None,
    ) -> None:
        self.swallowed = swallowed
        self.fn, self.args, self.traced, self.evidence = fn, args, traced, evidence
        # A device takes its values from a program with no probes.
        dropout = for_values and evidence.level != "device"
        self.jaxpr, found = instrument(traced.jaxpr, evidence, dropout)
        self.sites = tuple(site for site in found if site.call.belongs_to(evidence.backend))
        self.probed = jit(as_function(self.jaxpr, traced))
        self._custom_calls: list[str] = []

    def lower(self) -> jax.stages.Lowered:
        """Read the target's HLO, and return what gives the values: on a device, with no probes.

        This raises what the target's lowering, its compiler or the model of its kernel refuses.
        """
        if not self.sites:
            return self.traced.lower()
        if self.evidence.level == "device":
            lowered = self.traced.lower()
            self._custom_calls = hlo.compiled_calls(lowered.compile().as_text() or "")
        else:
            lowered = self.probed.lower(*self.args)
            self._custom_calls = _target_calls(self.traced, self.args, self.evidence)
        return lowered

    def stand_in(self) -> None:
        """For kernels that cannot run here, or only slowly. Then `probed` gives no real values.

        This raises what the target's lowering or its compiler refuses.
        """
        if not self._custom_calls:
            self._custom_calls = _target_calls(self.traced, self.args, self.evidence)
        runnable = Foreign(self.evidence.target).replaced(self.jaxpr)
        self.probed = jit(as_function(runnable, self.traced))

    def try_open_calls(self) -> None:
        """Raise `CannotRun` if a model has no answer for these values, which only a run can tell.

        A sum over rows that cuDNN leaves unwritten is NaN, and would hide every probe.
        """
        abstract = any(isinstance(x, jax.ShapeDtypeStruct) for x in self.args)
        if not abstract and any(map(stand_ins.may_be_left_open, equations(self.jaxpr))):
            outputs, _ = probes.run_with(functools.partial(self.probed, *self.args))
            if any(x.size and np.isnan(x).all() for x in _as_floats(outputs)):
                raise left_open("the rows outside the sequences")

    def _in_hlo(self, call: FusedCall) -> bool:
        # Until XLA partitions a sharded call, the HLO holds only a placeholder for it.
        return any(
            hlo.matches(name, call) or name == hlo.PARTITIONED for name in self._custom_calls
        )

    def calls(self, runs: Mapping[int, int], used: Collection[int]) -> tuple[FusedCall, ...]:
        """The sites, each with its status, given how often each ran and which ones mattered."""
        calls = []
        for site in self.sites:
            call = replace(site.call, runs=runs.get(site.index, 0))
            if call.used and not call.runs:
                call = replace(call, status=NOT_RUN)
            elif call.used and site.index not in used:
                call = replace(call, status=UNUSED)
            elif call.used and not self._in_hlo(call):
                call = replace(call, status=NOT_IN_HLO)
            calls.append(call)
        return tuple(calls)

    def refusals(self) -> list[str]:
        """A line for each layer that was refused the kernel and went on, while others have it."""
        if not (self.swallowed and self.sites):
            return []
        backends = dict.fromkeys(site.call.backend for site in self.sites)
        paths = {b: [site.path for site in self.sites if site.call.backend == b] for b in backends}
        return [line for found in paths.items() for line in self.swallowed.refusals(*found)]

    def explain(self, ok: bool, summary: list[str], calls: tuple[FusedCall, ...]) -> KernelReport:
        lines = listed(calls)
        if not ok and is_custom(self.evidence.backend):
            lines.append(self._other_custom_calls())
        if not ok:
            swallowed = self.swallowed or by_tracing(self.fn, self.args)
            texts = swallowed.texts()
            caught = [f"swallowed while tracing: {text}" for text in texts[-3:]]
            lines += few(self.refusals(), "layers") or caught
            if self.evidence.level != "device" and not (calls or texts or swallowed.asked):
                lines.append(questions.NOT_ASKED)
        return KernelReport(ok, "\n".join([*summary, *(f"  {line}" for line in lines)]), calls)

    def _other_custom_calls(self) -> str:
        platforms = (self.evidence.target.lowering_platform,)
        names = dict.fromkeys(hlo.lowered_calls(self.traced.lower(lowering_platforms=platforms)))
        return f"its custom calls: {', '.join(names) or 'none'}. backend= takes the start of a name"

    def check(
        self,
        run: Callable[[], Any],
        forward: Mapping[str, int],
        backward: Mapping[str, int],
        eager: Callable[[], Any] | None = None,
        args: tuple[Any, ...] | None = None,
    ) -> KernelReport:
        """Whether each labelled part of the outputs comes from a kernel of that direction.

        Args:
            run: Executes what `lower` gave, and returns a sequence of outputs.
            forward: For each label, the index of the outputs that must depend on a forward kernel.
            backward: The same for a backward kernel.
            eager: Makes the call without jit. Where kernels are simulated, it must execute one.
            args: What `run` passes, if not the traced arguments. A device runs the probes in a
                program of their own, and needs them for that.
        """
        kernel = kernel_label(self.evidence.backend)
        if self.evidence.level == "device":
            run = functools.partial(self.probed, *(args or self.args))
        outputs, runs = probes.run_with(run) if self.sites else ((), {})
        live = self.calls(runs, used=runs)
        faults, used = [], set()
        for direction, parts in (("forward", forward), ("backward", backward)):
            on = {
                site.index
                for site, call in zip(self.sites, live, strict=True)
                if call.used and call.direction == direction
            }
            spoiled = probes.run_with(run, on)[0] if on and parts else ()
            missed = [
                label
                for label, part in parts.items()
                if not on or max(distances(outputs[part], spoiled[part]), default=0) < MATERIAL
            ]
            if missed:
                faults.append(f"no {direction} {kernel} kernel computes {' or '.join(missed)}")
            if not parts or len(missed) < len(parts):
                used |= on
        if eager and not faults and not self._executes_kernel(eager):
            faults.append(f"no {kernel} kernel ran in the eager call")
        used |= {site.index for site, call in zip(self.sites, live, strict=True) if not call.used}
        if not self.sites:
            faults = [f"the program has no call of a {kernel} kernel"]
        summary = faults or [f"{kernel} computes {', '.join([*forward, *backward])}"]
        return self.explain(not faults, summary, self.calls(runs, used))

    def _executes_kernel(self, eager: Callable[[], Any]) -> bool:
        if self.evidence.level == "device" or is_custom(self.evidence.backend):
            return True  # Only a model or an interpreter reports that it ran.
        kinds = {"forward" if site.call.backend == "cudnn" else "pallas" for site in self.sites}
        before = sum(rules.executions[kind] for kind in kinds)
        jax.block_until_ready(eager())
        return sum(rules.executions[kind] for kind in kinds) > before


def _target_calls(traced: Any, args: tuple[Any, ...], evidence: Evidence) -> list[str]:
    if evidence.level == "compiled":
        compiled = compilers.compile_for(evidence.target, traced, args)
        return hlo.compiled_calls(compiled.as_text() or "")
    platforms = (evidence.target.lowering_platform,)
    return hlo.lowered_calls(traced.lower(lowering_platforms=platforms))
