"""A user's PyTorch step, which only ever runs in another process."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ....errors import own_work
from ...holdings import is_a, reachable
from .. import machine
from . import fallbacks, fresh, proof
from .apart import fork
from .probes import Execution, Spoil, probing
from .results import Results


@dataclass(frozen=True)
class Run:
    executions: list[Execution]
    results: Results
    compiled: bool
    """Whether `torch.compile` may have had a part in it."""
    machine: str


class Step:
    """Each run starts from the state that this process has, and leaves it so."""

    def __init__(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
        __tracebackhide__ = True
        self._call = partial(fn, *args, **kwargs)
        self.forks = fork.AVAILABLE and not _holds_device_memory(self._call)
        try:
            self.first = self.run()
        except Exception:
            # Once a process has used a GPU, its forks can use neither that nor autograd.
            if not (self.forks and machine.attached_platform() == "gpu"):
                raise
            self.forks = False
            self.first = self.run()

    def run(
        self, spoil: Spoil = lambda number, call: 0, erase: int | None = None, eager: bool = False
    ) -> Run:
        __tracebackhide__ = True
        return self._apart(partial(_observe, self._call, spoil, erase, eager))

    def reasons(self, backend: str) -> list[str]:
        return self._apart(partial(_reasons, self._call, backend, self.first.compiled))

    def _apart(self, job: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        return fork.run(job) if self.forks else fresh.run(job, self._call)


def _holds_device_memory(call: Any) -> bool:
    tensors = (x for x in reachable(call, torch.Tensor) if is_a(x, torch.Tensor))
    return any(x.device.type not in ("cpu", "meta") for x in tensors)


def _stance(eager: bool) -> Any:
    return torch.compiler.set_stance("force_eager") if eager else nullcontext()


def _observe(call: Callable[[], Any], spoil: Spoil, erase: int | None, eager: bool) -> Run:
    results = Results()
    with (
        _stance(eager),
        results.adding_gradients(),
        probing(spoil, erase) as executions,
        fallbacks.noting(executions),
    ):
        returned = call()
    with own_work():
        results.add((returned, call))
    compiler = sys.modules.get("torch._dynamo.convert_frame")
    compiled = bool(compiler and compiler.input_codes.seen)
    platform = "gpu" if "cuda" in results.devices else "cpu"
    return Run(executions, results, compiled, machine.description(platform))


def _reasons(call: Callable[[], Any], backend: str, eager: bool) -> list[str]:
    with _stance(eager):
        return proof.reasons(call, backend)
