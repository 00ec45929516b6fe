"""Runs a PyTorch function on the CPU or the attached GPU."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from ...core.call import Expected
from ...core.framework import Wrapping
from ...core.workload import Workload
from ...errors import NotModelled, is_out_of_memory
from ...targets import Evidence
from .. import script
from ..eager import bands, seen
from ..eager.executor import CALLER, UNPACKED, EagerExecutor
from . import calls, far, interpreter, tensors
from .program import TorchProgram, in_plain_memory, manner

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


class TorchExecutor(EagerExecutor):
    plumbing = ("torch", "triton", "sympy", "einops")

    def __init__(
        self,
        function: Callable[..., Any],
        evidence: Evidence,
        may_interpret: bool,
        operator: str = "",
        wrapping: Wrapping | None = None,
    ) -> None:
        super().__init__(function, evidence)
        self._eager = TorchProgram(function, evidence, may_interpret, operator, wrapping)
        self._compiled: dict[str, TorchProgram] = {}

    def prepare(self, workload: Workload, check_kernel: bool, keep: bool) -> TorchProgram:
        on_the_cpu = self._eager.device == "cpu"
        if workload.transform == "cuda-graph" and on_the_cpu:
            raise NotModelled("CUDA graphs are not checked, since they need a GPU")
        # Any other function may hand the cache to code that copies it unseen.
        huge = workload.case.has("far-pages") and on_the_cpu
        if huge and not self.launches_triton(in_plain_memory(workload)):
            raise NotModelled("on a CPU, only a Triton kernel gets a cache of millions of pages")
        if not workload.transform.startswith("compile"):
            return self._eager
        key = f"{workload.signature} {manner(workload)}"
        if key not in self._compiled:
            if self.launches_triton(workload):
                raise NotModelled("torch.compile cannot call a Triton kernel without a GPU")
            # The compiler's own imports warn, which some repositories make an error.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                torch.compiler.reset()
                function = calls.compiled(self.function, workload.transform)
            self._compiled = {key: replace(self._eager, function=function, compiling_runs=[])}
        return self._compiled[key]

    def rehearse(self, workload: Workload) -> None:
        with self._rehearsing():
            self._eager.observe(workload).whole()

    def script(self, workload: Workload, expected: Mapping[str, Expected], function: str) -> str:
        opening = f"DEVICE = {self._eager.device!r}\n"
        opening += _INTERPRETING * self.launches_triton(workload)
        run = f"    MANNER = {manner(workload)}\n{_RUN}"
        pasted = [seen, bands, far, tensors, calls]
        return script.write(workload, expected, function, pasted, run, opening)

    def device_works(self) -> bool:
        try:
            if self._eager.device == "cuda":
                torch.cuda.synchronize()  # It takes no memory, of which there may be none.
        except RuntimeError as error:
            return is_out_of_memory(error)
        return True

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
        """Nothing is compiled or tuned."""
        with ExitStack() as stack:
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            if self._eager.device == "cuda":  # cuDNN builds a graph for each new shape.
                backends = torch.backends.cuda
                stack.callback(backends.enable_cudnn_sdp, backends.cudnn_sdp_enabled())
                backends.enable_cudnn_sdp(False)
            stack.enter_context(self._eager.interpreting(for_results=False))
            yield
