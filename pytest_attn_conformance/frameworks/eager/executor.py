"""The parts of an executor that a function with no tracing and no lowering has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NoReturn

from ...core.calling import invoke
from ...core.executor import Branches, Observation, blaming_the_function
from ...core.findings import Finding
from ...core.workload import Workload
from ...targets import Evidence
from .. import branches
from .seen import Seen


def caller(function: Callable[..., Any], workload: Workload) -> Callable[..., dict[str, Any]]:
    """`call(arrays, **options)`, where the options take the place of the workload's."""
    own, calling = workload.calls[0].options, workload.calling
    return lambda arrays, **options: invoke(function, arrays, {**own, **options}, calling)


def other_options(workload: Workload) -> dict[str, float]:
    """For the call in between. Another size or flag might be refused, but any number will do."""
    options = workload.calls[0].options if workload.transform == "interleaved" else {}
    ours = workload.operator.contract.keywords
    return {name: x / 2 for name, x in options.items() if type(x) is float and name in ours}


CALLER = "call = lambda arrays, **options: invoke(function, arrays, OPTIONS | options, CALLING)"
"""What `caller` gives, in a script."""
UNPACKED = "(plain, differentiated, gradients), faults = seen.arrays(), seen.faults"


def observed(observe: Callable[[Seen], None]) -> Observation:
    """All that `observe` saw, with each exception as `blaming_the_function` gives it."""
    seen, errors = Seen(), []
    with seen.going_on(), blaming_the_function("running"):
        observe(seen)
    for error in seen.errors:
        try:
            with blaming_the_function("running"):
                raise error
        except Exception as blamed:
            errors.append(blamed)
    findings = [Finding(*fault) for fault in dict.fromkeys(seen.faults)]
    return Observation(seen.plain, seen.differentiated, seen.gradients, (), findings, errors)


class EagerExecutor(ABC):
    traces = False
    plumbing: tuple[str, ...] = ()
    """The packages whose branches are no thresholds of the function's."""

    def __init__(self, function: Callable[..., object], evidence: Evidence) -> None:
        self.function, self.evidence = function, evidence

    @abstractmethod
    def rehearse(self, workload: Workload) -> None:
        """Take the function through its Python code. No result is wanted."""

    def branches(self, workload: Workload) -> Branches | None:
        return branches.record(
            lambda: self.rehearse(workload), lambda module: module.split(".")[0] in self.plumbing
        )

    def lower(self, workload: Workload, check_kernel: bool) -> NoReturn:
        raise AssertionError("what cannot run here is unsupported, since nothing is lowered")

    def temporary_bytes(self, workload: Workload) -> NoReturn:
        raise AssertionError("no memory case is planned")

    def forget_traces(self) -> None:  # noqa: B027
        """There are none."""

    def device_works(self) -> bool:
        return True

    def release(self) -> None:  # noqa: B027
        """Nothing is kept."""
