"""Runs a PyTorch function on the CPU or the attached GPU."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...core.call import Arrays, Expected
from ...core.executor import KernelUse, Observation, Raised
from ...core.workload import Workload
from ...errors import NotModelled
from ...planning.calls import Pace
from ...targets import Evidence
from .. import script
from ..eager import seen
from ..eager.executor import CALLER, UNPACKED, EagerExecutor, caller, observed, other_options
from . import calls, interpreter, tensors
from .axes import AXES
from .inspection import proof

RECOMPILES = 100_000
"""Past its limit, a function that compiles itself would run eagerly, and pass for itself."""
_NEEDS_CUDA = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|with arguments from the 'CPU' backend|No available kernel|No viable backend"
)
_RUN = f"""\
    function = compiled(FUNCTION, TRANSFORM.name)
    {CALLER}
    how, seen = (TRANSFORM, CALLING, MANNER), Seen()
    Calls(call, *how, arrays, cotangents, decoy, DEVICE, seen).observe()
    {UNPACKED}"""
_INTERPRETING = """\
import os

os.environ["TRITON_INTERPRET"] = "1"  # The failure was seen with no GPU, where nothing is timed.
Autotuner = importlib.import_module("triton").runtime.Autotuner
Autotuner._bench = lambda *args, **kwargs: [0.0] * 3
Autotuner.check_disk_cache = lambda self, key, configs, bench: bench()
"""


@dataclass(frozen=True)
class TorchProgram:
    function: Callable[..., Any]
    evidence: Evidence
    may_interpret: bool
    compiling_runs: list[str] = field(default_factory=list)
    matmul_roundoff = 0.0

    @property
    def slow(self) -> bool:
        """A function that reads its arrays' values in Python is compiled anew for each input."""
        return len(self.compiling_runs) > 1

    @property
    def device(self) -> str:
        return "cuda" if self.evidence.computed_on == "gpu" else "cpu"

    def run(self, workload: Workload) -> Observation:
        graphs = _graphs_compiled()
        with self.interpreting() as launches:
            observation = self.observe(workload)
        if launches:
            return replace(observation, notes=[interpreter.NOTE], pace=Pace.INTERPRETED)
        if _graphs_compiled() == graphs:
            return observation
        if not workload.transform.startswith("compile"):
            return replace(observation, pace=Pace.COMPILED)
        self.compiling_runs.append(workload.case.input)
        return observation

    def kernel_use(self, workload: Workload) -> KernelUse:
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

        assert self.evidence.backend
        with self.interpreting():
            report = proof.check(parts, self.evidence.backend)
        return KernelUse(report.ok, report.explanation)

    def interpreting(self, launch: bool = True) -> Any:
        return interpreter.interpreting(self.device == "cpu", self.may_interpret, launch)

    def observe(self, workload: Workload) -> Observation:
        call = caller(self.function, workload)
        how = workload.transformation, workload.calling, _manner(workload)
        arrays = workload.arrays, workload.cotangents, workload.decoy
        with _fit_for_many_calls():
            found = observed(lambda x: calls.Calls(call, *how, *arrays, self.device, x).observe())
        return replace(found, errors=[self._if_ours(error, workload) for error in found.errors])

    def _if_ours(self, error: Exception, workload: Workload) -> Exception:
        """What this machine lacks is not the function's fault."""
        text = str(error) if isinstance(error, Raised) else ""
        if self.evidence.level != "device" and _NEEDS_CUDA.search(text):
            return NotModelled(f"it needs a GPU: {text.splitlines()[0][:200]}")
        if workload.transform.startswith("compile") and "InvalidCxxCompiler" in text:
            return NotModelled("torch.compile needs a C++ compiler, and finds none")
        return error


class TorchExecutor(EagerExecutor):
    plumbing = ("torch", "triton", "sympy", "einops")

    def __init__(
        self, function: Callable[..., Any], evidence: Evidence, may_interpret: bool
    ) -> None:
        super().__init__(function, evidence)
        self._eager = TorchProgram(function, evidence, may_interpret)
        self._compiled: dict[str, TorchProgram] = {}

    def prepare(self, workload: Workload, check_kernel: bool, keep: bool) -> TorchProgram:
        if not workload.transform.startswith("compile"):
            return self._eager
        key = f"{workload.signature} {_manner(workload)}"
        if key not in self._compiled:
            if self.launches_triton(workload):
                raise NotModelled("torch.compile cannot call a Triton kernel without a GPU")
            # The compiler's own imports warn, which some repositories make an error.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                torch.compiler.reset()
                function = calls.compiled(self.function, workload.transform)
            program = TorchProgram(function, self.evidence, self._eager.may_interpret)
            self._compiled = {key: program}
        return self._compiled[key]

    def rehearse(self, workload: Workload) -> None:
        with self._rehearsing():
            self._eager.observe(workload).whole()

    def script(self, workload: Workload, expected: Mapping[str, Expected], function: str) -> str:
        opening = f"DEVICE = {self._eager.device!r}\n"
        opening += _INTERPRETING * self.launches_triton(workload)
        run = f"    MANNER = {_manner(workload)}\n{_RUN}"
        return script.write(workload, expected, function, [seen, tensors, calls], run, opening)

    def device_works(self) -> bool:
        try:
            return bool(torch.ones(1, device=self._eager.device) + 1 == 2)
        except RuntimeError:
            return False

    def release(self) -> None:
        self._compiled = {}

    def launches_triton(self, workload: Workload) -> bool:
        """Whether the interpreter would run one of its kernels."""
        if "triton" not in sys.modules or self._eager.device != "cpu":
            return False
        try:
            with self._rehearsing(), interpreter.stopping_at_a_launch():
                self._eager.observe(workload)  # What it raises is for the real call to report.
        except interpreter.Launched:
            return True
        return False

    @contextmanager
    def _rehearsing(self) -> Iterator[None]:
        """Nothing is compiled, and no Triton kernel is launched."""
        with ExitStack() as stack:
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(self._eager.interpreting(launch=False))
            yield


def _graphs_compiled() -> int:
    utils = sys.modules.get("torch._dynamo.utils")
    return utils.counters["stats"]["unique_graphs"] if utils else 0


def _manner(workload: Workload) -> calls.Manner:
    case = workload.case
    return calls.Manner(
        **{axis.name: case[axis.name] for axis in AXES},
        dtype=case["dtype"],
        draws=case.has("dropout+!dropout-zero"),
        other_options=other_options(workload),
    )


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
