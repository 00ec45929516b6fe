"""Ask of a PyTorch function or module, up to a training step, whether fused kernels do its work."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ....errors import SetupError, Unsupported
from ....targets import kernel_label
from ...calls import MATH, USED, FusedCall, KernelReport, falling_back, require_layers
from .. import machine
from . import alteration, fallbacks, proof
from .step import Step

_HIDDEN = "hint: zero weights behind a kernel hide it, and so does a result that is not returned"
_FROZEN = "hint: if those layers are frozen, call assert_fused with backward=False"
_UNALTERED = "; calls were counted in a copy of the step, and none was altered to prove it is used"


def uses_cudnn_backend(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    _require("cudnn")
    return _verdict(Step(fn, args, kwargs), "cudnn", None, None).ok


def fused_calls(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[FusedCall]:
    return proof.by_site(_calls(Step(fn, args, kwargs), None))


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
    _require(backend)
    if not (report := _verdict(Step(fn, args, kwargs), backend, layers, backward, True)).ok:
        raise AssertionError(report.explanation)
    return report


def _require(backend: str) -> None:
    machine.require_backend(backend)
    if "cpu" not in machine.PLATFORMS[backend] and machine.attached_platform() == "cpu":
        raise Unsupported(f"{kernel_label(backend)} was not checked: {machine.NO_GPU}")


def _calls(step: Step, backend: str | None) -> list[FusedCall]:
    """The calls of fused kernels. Those of this backend, or else all, get their status."""
    first = step.first
    calls = {n: e.call for n, e in enumerate(first.executions) if e.call.backend != MATH}
    if not calls and "meta" in first.results.devices:
        raise SetupError("the kernel check needs values: load the model from the meta device")
    asked = [n for n, call in calls.items() if step.forks and call.belongs_to(backend)]
    idle = alteration.idle(lambda *a, **k: step.run(*a, **k).results, first.results, asked)
    return [replace(call, status=idle.get(n, USED)) for n, call in calls.items()]


def _verdict(
    step: Step, backend: str, layers: int | None, backward: bool | None, explain: bool = False
) -> KernelReport:
    # Compiled code shows neither the math path, nor which layers are frozen.
    written = fallbacks.layers(
        (step.run(eager=True) if step.first.compiled else step.first).executions, backend
    )
    fallen = sum(not layer.call.belongs_to(backend) for layer in written)
    calls = [] if fallen else _calls(step, backend)
    own = [call for call in calls if call.belongs_to(backend)]
    first = [call for call in own if call.direction == "forward" and not call.recomputed]
    count = sum(call.used for call in first)
    backwards = sum(call.used for call in own if call.direction == "backward")
    guessed = backward is None and step.first.results.differentiated
    frozen = sum(not layer.trainable for layer in written) if guessed else 0
    trained = len(first) - frozen if guessed or backward else 0

    kernel, hints = kernel_label(backend), []
    many = f"{count} layers use {kernel}" if count > 1 else f"1 layer uses {kernel}"
    ok = False
    if 0 < fallen < len(written):
        summary = falling_back(fallen, kernel)
    elif not own:
        summary = f"it makes no call of a {kernel} kernel"
    elif not count:
        summary, hints = f"no {kernel} kernel does any of the work", [_HIDDEN]
    elif count < len(first):
        summary, hints = f"{many}, but other calls of it do none of the work", [_HIDDEN]
    elif backwards < trained:
        summary = f"{many} forward, but {backwards or 'none'} backward"
        hints = [_FROZEN] * guessed
    elif layers not in (None, count):
        summary = f"{many}, not {layers}"
    else:
        ways = "both ways" if backwards >= count else f"forward, and {backwards} backward"
        ok, summary = True, f"{'all ' * (count > 1)}{many}, {ways if backwards else 'forward'}"
    why = fallbacks.described(written, backend)
    why += step.reasons(backend) if explain and fallen else []
    found = proof.explain(ok, [summary], calls, why, backend)
    evidence = f"evidence: {step.first.machine}{'' if step.forks else _UNALTERED}"
    return replace(found, explanation="\n".join([found.explanation, *hints, evidence]))
