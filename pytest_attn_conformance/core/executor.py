"""The seam between running a function and judging it.

An executor knows one framework and one function. A workload goes in, and only NumPy arrays and
plain data come out. Its methods end in one of three exceptions when the function does not
answer: `Raised`, `WrongResult` or `Unsupported`. Any other exception is the plugin's own error.
"""

import re
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from ..errors import OutOfMemory, PluginError, Unsupported, is_out_of_memory
from ..frames import describe
from ..planning.calls import Pace
from ..targets import Evidence
from .call import Arrays, Expected
from .findings import Finding
from .result_types import WrongResult
from .workload import Workload

Phase = Literal["tracing", "compiling", "running"]
_PYTEST_TIMEOUT = re.compile(r"\bFailed: (Timeout \(?>.*)")


@dataclass(frozen=True)
class Observation:
    """What a run gave. With nothing to differentiate, it has only the plain call's results."""

    results: Arrays
    """Of the plain call."""
    differentiated: Arrays = field(default_factory=dict)
    """The results of the differentiated call, which may run other forward code."""
    gradients: Arrays = field(default_factory=dict)
    """Named `d` and the array's name."""
    notes: Sequence[str] = ()
    """What a reader of the result must know, such as that an interpreter ran the kernel."""
    findings: Sequence[Finding] = ()
    """What is wrong though no result shows it, such as a changed input."""
    errors: Sequence[Exception] = ()
    """Of the calls that did not answer, where others may have. Their arrays are missing."""
    pace: Pace = Pace.EAGER
    """Slower, if an eager function compiled something or an interpreter ran its kernel."""

    def whole(self) -> "Observation":
        if self.errors:
            raise self.errors[0]
        return self


@dataclass(frozen=True)
class KernelUse:
    fused: bool
    """Whether the promised kernel computed the results and the gradients."""
    explanation: str


@dataclass(frozen=True)
class Branches:
    """The way that tracing went through the function's own code."""

    steps: Mapping[tuple[str, Hashable], frozenset[Hashable]] = field(default_factory=dict)
    """For each instruction, named by its place in the source, those that came next."""
    ending: str = ""
    """The type of the exception that ended it, if one did."""
    calls: int = 0
    """Of any Python function: a cost that does not depend on the machine."""


class Raised(Exception):
    """The function raised, or its framework refused it. The message describes that exception."""

    def __init__(self, phase: Phase, error: BaseException) -> None:
        super().__init__(describe(error))
        self.phase, self.error = phase, error


class Program(Protocol):
    """The function, ready for any workload with the signature that it was prepared for."""

    @property
    def matmul_roundoff(self) -> float:
        """What its framework's settings, or its own wish, let a matmul round operands to. Or 0."""

    @property
    def slow(self) -> bool:
        """Whether even a small call takes seconds, as in a chip's own interpreter."""

    def run(self, workload: Workload) -> Observation: ...

    def kernel_use(self, workload: Workload) -> KernelUse:
        """Only for a program that was prepared with `check_kernel`."""


class Executor(Protocol):
    evidence: Evidence
    traces: bool
    """Whether `branches` needs only shapes. If not, it runs the function on the arrays."""

    def prepare(self, workload: Workload, check_kernel: bool, keep: bool) -> Program:
        """Trace and compile, if the framework does. With `keep`, later calls may get it too."""

    def lower(self, workload: Workload, check_kernel: bool) -> tuple[Observation, KernelUse | None]:
        """After `CannotRun`: check that it lowers. The arrays have only a shape and a dtype."""

    def branches(self, workload: Workload) -> Branches | None:
        """The way through the function. None if that is too much work, as for a long unrolled loop.

        Code whose trace the framework remembers is left out.
        """

    def forget_traces(self) -> None: ...

    def temporary_bytes(self, workload: Workload) -> int:
        """The scratch memory that a run would take. Only the arrays' shapes count."""

    def script(self, workload: Workload, expected: Mapping[str, Expected], function: str) -> str:
        """A script that repeats the run and its comparison. `function` defines FUNCTION in it."""

    def device_works(self) -> bool:
        """After a fault such as an illegal address, CUDA fails every later call in the process.

        It is asked after every call, so it has to be quick.
        """

    def release(self) -> None:
        """Give back the memory of the programs that are kept."""


def stops(outcome: str, *others: type[BaseException]) -> tuple[type[BaseException], ...]:
    """With what `pytest.skip` or `pytest.fail` raises, if pytest is there to be called."""
    pytest = sys.modules.get("pytest")
    return (*others, getattr(pytest, outcome).Exception) if pytest else others


@contextmanager
def blaming_the_function(phase: Phase) -> Iterator[None]:
    """An executor puts this around the function's work. Ours amid it is marked by `own_work`."""
    try:
        yield
    except (Unsupported, WrongResult, PluginError, Raised):
        raise
    except stops("skip") as reason:
        raise Unsupported(str(reason)) from None
    except stops("fail", Exception, SystemExit) as error:
        # What interrupts a callback comes out of the compiled program only as text.
        text = str(error)
        if is_out_of_memory(error):
            raise OutOfMemory from None
        if PluginError.MARK in text:
            raise
        if re.search(r"\bKeyboardInterrupt:", text):
            raise KeyboardInterrupt from None
        if timeout := _PYTEST_TIMEOUT.search(f"{type(error).__name__}: {text}"):
            for failed in stops("fail"):
                raise failed(timeout[1]).with_traceback(error.__traceback__) from None
        raise Raised(phase, error) from None
