"""Ask of a PyTorch function or module, up to a training step, whether fused kernels do its work."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from ...errors import Unsupported
from ...targets import kernel_label
from ..calls import ABOVE_NOISE, STRENGTHS, UNUSED, FusedCall, KernelReport, changes, require_layers
from . import machine, proof
from .probes import Execution, probing
from .state import State, as_floats, reachable

_NUMBERS = (torch.Tensor, np.ndarray, float, int)
_HIDDEN = "hint: zero weights behind a kernel hide it, and so does a result that is not returned"
_FROZEN = "hint: if those layers are frozen, call assert_fused with backward=False"


class Step:
    """Runs `fn(*args, **kwargs)` several times, and leaves what it updates as it was."""

    def __init__(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._call = lambda: fn(*args, **kwargs)
        self._state = State(fn, args, kwargs)
        self.platform = "gpu" if any(x.is_cuda for x in self._state.tensors) else "cpu"
        self.differentiated = False

    def run(self) -> list[np.ndarray]:
        engine = torch.autograd._engine_run_backward

        def backward(*args: Any, **kwargs: Any) -> Any:
            self.differentiated = True
            return engine(*args, **kwargs)

        with self._state.restoring(), patch("torch.autograd._engine_run_backward", backward):
            returned = (x for x in reachable(self._call()) if isinstance(x, _NUMBERS))
            results = [as_floats(torch.as_tensor(x)) for x in returned]
            return [*results, *self._state.written()]

    def executions(self, backend: str | None = None) -> list[Execution]:
        """Each with its status, if it is of that backend."""
        with probing() as executions:
            outputs = self.run()
        noise = changes(outputs, self.run()) if executions else []

        def matters(number: int, strength: float) -> bool:
            with probing(lambda n, _: strength * (n == number)):
                spoiled = self.run()
            if [x.shape for x in spoiled] != [x.shape for x in outputs]:
                return True
            moved = zip(proof.moves(outputs, spoiled), noise, strict=True)
            return any(change > ABOVE_NOISE * floor for change, floor in moved)

        return [
            execution
            if backend not in (None, execution.call.backend)
            or any(matters(number, strength) for strength in STRENGTHS)
            else replace(execution, call=replace(execution.call, status=UNUSED))
            for number, execution in enumerate(executions)
        ]


def uses_cudnn_backend(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    return _report(Step(fn, args, kwargs), "cudnn", None, None).ok


def fused_calls(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[FusedCall]:
    return proof.by_site(execution.call for execution in Step(fn, args, kwargs).executions())


def assert_fused(
    fn: Callable[..., Any],
    /,
    *args: Any,
    backend: str,
    layers: int | None,
    backward: bool | None,
    **kwargs: Any,
) -> KernelReport:
    __tracebackhide__ = True
    require_layers(layers)
    if not (report := _report(Step(fn, args, kwargs), backend, layers, backward)).ok:
        raise AssertionError(report.explanation)
    return report


def _report(step: Step, backend: str, layers: int | None, backward: bool | None) -> KernelReport:
    machine.require_backend(backend)
    if "cpu" not in machine.PLATFORMS[backend] and machine.attached_platform() == "cpu":
        raise Unsupported(f"{kernel_label(backend)} was not checked: {machine.NO_GPU}")
    executions = step.executions(backend)
    own = [execution for execution in executions if execution.call.backend == backend]
    needs_backward = backward or (backward is None and step.differentiated)
    first = [e for e in own if e.call.direction == "forward" and not e.call.recomputed]
    trained = sum(bool(needs_backward and (backward or e.trainable)) for e in first)
    backwards = sum(e.call.used for e in own if e.call.direction == "backward")
    # A gradient may need nothing of a layer's first forward call, if that is made again.
    again = sum(e.call.used for e in own if e.call.recomputed)
    count = max(sum(e.call.used for e in first), min(again, len(first)))

    kernel, hints = kernel_label(backend), []
    many = f"{count} layers use {kernel}" if count > 1 else f"1 layer uses {kernel}"
    ok = False
    if not own:
        summary = f"it makes no call of a {kernel} kernel"
    elif not count:
        summary, hints = f"no {kernel} kernel does any of the work", [_HIDDEN]
    elif count < len(first):
        summary, hints = f"{many}, but other calls of it do none of the work", [_HIDDEN]
    elif backwards < trained:
        summary = f"{many} forward, but {backwards or 'none'} backward"
        hints = [_FROZEN] * (backward is None)
    elif layers not in (None, count):
        summary = f"{many}, not {layers}"
    else:
        ways = "both ways" if backwards >= count else f"forward, and {backwards} backward"
        ok, summary = True, f"{'all ' * (count > 1)}{many}, {ways if backwards else 'forward'}"
    found = proof.explain(ok, [summary], (e.call for e in executions), step.run, backend)
    lines = [found.explanation, *hints, f"evidence: {machine.description(step.platform)}"]
    return replace(found, explanation="\n".join(lines))
