"""A PyTorch function, ready for workloads: it runs one, and proves its kernel."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from ...core.call import Arrays
from ...core.executor import KernelUse, Observation, Raised
from ...core.findings import Finding
from ...core.framework import Wrapping
from ...core.workload import Workload
from ...errors import NotModelled, Unsupported
from ...planning.calls import Pace
from ...targets import Evidence
from ..eager.executor import caller, observed, other_options
from . import calls, far, graphs, interpreter, matmuls
from .axes import AXES
from .inspection import proof

RECOMPILES = 100_000
"""Past its limit, a function that compiles itself would run eagerly, and pass for itself."""
_NEEDS_CUDA = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|with arguments from the 'CPU' backend|No available kernel|No viable backend"
)
_FAR = "strides-far|far-pages"


@dataclass(frozen=True)
class TorchProgram:
    function: Callable[..., Any]
    evidence: Evidence
    may_interpret: bool
    operator: str
    wrapping: Wrapping | None
    compiling_runs: list[str] = field(default_factory=list)

    @property
    def matmul_roundoff(self) -> float:
        return matmuls.roundoff(self.device, self.operator)

    @property
    def slow(self) -> bool:
        """A function that reads its arrays' values in Python is compiled anew for each input."""
        return len(self.compiling_runs) > 1

    @property
    def device(self) -> str:
        return "cuda" if self.evidence.computed_on == "gpu" else "cpu"

    def run(self, workload: Workload) -> Observation:
        compiled, program = _graphs_compiled(), self
        # The kernel check keeps the plain function, since a replay passes no probe.
        if workload.transform == "cuda-graph" and self.wrapping:
            program = replace(self, function=self.wrapping(graphs.replaying))
        with self.interpreting() as launches:
            observation = program.observe(workload)
        if launches.count and self.device == "cpu":
            return _interpreted(observation, launches, workload)
        if _graphs_compiled() == compiled:
            # On a GPU, Triton compiles and tunes a kernel anew for many a call.
            return replace(observation, pace=Pace.COMPILED) if launches.count else observation
        if not workload.transform.startswith("compile"):
            return replace(observation, pace=Pace.COMPILED)
        self.compiling_runs.append(workload.case.input)
        return observation

    def kernel_use(self, workload: Workload) -> KernelUse:
        # What a Triton kernel wrote shows only in memory that was filled before.
        if workload.case.has("unfilled-memory") and "triton" in sys.modules:
            workload = in_plain_memory(workload)

        def parts() -> dict[str, dict[str, Arrays]]:
            observation = self.observe(workload).whole()
            found = {"forward": {"the plain call": observation.results}}
            if gradients := observation.gradients:
                found["forward"]["the differentiated call"] = observation.differentiated
                found["backward"] = {"the gradients": gradients}
            if gradients and workload.transform == "some-gradients":
                # Each comes from a call of its own, which may have taken another path.
                operands = [f"d{name}" for name in workload.calling.positional]
                alone: dict[str, Arrays] = {
                    f"{n} alone": {n: gradients[n]} for n in operands if n in gradients
                }
                found["backward"] = alone or found["backward"]
            return found

        backend = self.evidence.backend
        assert backend
        operands = (workload.arrays.get(name) for name in ("query", "value"))
        widths = [x.shape[-1] for x in operands if x is not None]
        check = partial(proof.check, parts, head_dims=widths)
        with self.interpreting():
            report = check(backend)
            if not report.ok and workload.case.has("compile") and backend in ("fused", "triton"):
                # Compiled code launches a Triton kernel in a way of its own, which no probe sees.
                with torch.compiler.set_stance("force_eager"):
                    report = eager if (eager := check("triton")).ok else report
        return KernelUse(report.ok, report.explanation)

    def interpreting(self, for_results: bool = True) -> Any:
        return interpreter.interpreting(self.device == "cpu", self.may_interpret, for_results)

    def observe(self, workload: Workload) -> Observation:
        call = caller(self.function, workload)
        how = workload.transformation, workload.calling, manner(workload)
        arrays = workload.arrays, workload.cotangents, workload.decoy
        try:
            with _fit_for_many_calls():
                found = observed(
                    lambda x: calls.Calls(call, *how, *arrays, self.device, x).observe()
                )
        except far.WholeCache as op:
            raise Unsupported(f"it would run {op} on a whole cache of gigabytes") from None
        finally:
            if self.device == "cuda" and workload.case.has(_FAR):
                with suppress(RuntimeError):  # The device may be lost.
                    torch.cuda.empty_cache()  # Other workers may need those gigabytes.
        return replace(found, errors=[self._if_ours(error, workload) for error in found.errors])

    def _if_ours(self, error: Exception, workload: Workload) -> Exception:
        """What this machine lacks is not the function's fault."""
        text = str(error) if isinstance(error, Raised) else ""
        if self.evidence.level != "device" and _NEEDS_CUDA.search(text):
            return NotModelled(f"it needs a GPU: {text.splitlines()[0][:200]}")
        if workload.transform.startswith("compile") and "InvalidCxxCompiler" in text:
            return NotModelled("torch.compile needs a C++ compiler, and finds none")
        return error


def _interpreted(
    observation: Observation, launches: interpreter.Launches, workload: Workload
) -> Observation:
    faults = [Finding("out-of-bounds", text) for text in launches.faults.values()]
    exact = workload.case.has("float32") and "tf32" not in workload.declaration.loose
    return replace(
        observation,
        findings=[*faults, *observation.findings],
        notes=[interpreter.NOTE, *[interpreter.TF32_NOTE] * (exact and launches.takes_tf32)],
        pace=Pace.INTERPRETED,
    )


def in_plain_memory(workload: Workload) -> Workload:
    values = {**workload.case.values, "allocation": "filled-memory"}
    return replace(workload, case=replace(workload.case, values=values))


def _graphs_compiled() -> int:
    utils = sys.modules.get("torch._dynamo.utils")
    return utils.counters["stats"]["unique_graphs"] if utils else 0


def manner(workload: Workload) -> calls.Manner:
    case = workload.case
    return calls.Manner(
        **{axis.name: case[axis.name] for axis in AXES},
        dtype=case["dtype"],
        draws=case.has("dropout+!dropout-zero"),
        other_options=other_options(workload),
        far=_far(workload) if case.has(_FAR) else (),
    )


def _far(workload: Workload) -> tuple[str, ...]:
    """Those whose first axis gets so long in real calls: examples, pages or packed rows."""
    call, first = workload.calls[0], "P" if workload.case.has("far-pages") else "BPTS"
    return tuple(n for n, x in call.arrays.items() if x.ndim > 2 and call.axes[n][0] in first)


@contextmanager
def _fit_for_many_calls() -> Iterator[None]:
    with ExitStack() as stack:
        # Where each worker takes every core, their threads spend most of the time waiting.
        threads, workers = torch.get_num_threads(), os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(max(threads // int(workers), 1))
        if dynamo := sys.modules.get("torch._dynamo"):
            limits = ("cache_size_limit", "accumulated_cache_size_limit")
            stack.enter_context(dynamo.config.patch(dict.fromkeys(limits, RECOMPILES)))
        # pytest listens to the compiler's trace, and would print thousands of lines with a failure.
        trace = logging.getLogger("torch.__trace")
        for handler in [h for h in trace.handlers if type(h).__module__.startswith("_pytest")]:
            trace.removeHandler(handler)
            stack.callback(trace.addHandler, handler)
        # Else a graph that an earlier case compiled allows no second backward pass.
        if functorch := sys.modules.get("torch._functorch.config"):
            stack.enter_context(functorch.patch(donated_buffer=False))
        yield
