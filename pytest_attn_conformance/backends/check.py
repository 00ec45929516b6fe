"""Ask of any function, up to a whole training step, whether fused kernels do its work."""

import functools
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import jax
import numpy as np

from ..errors import SetupError, unknown
from ..targets import BACKENDS, KERNEL_LABELS, Evidence
from .evidence import active, resolve
from .inspection import probes
from .inspection.inspected import Inspected, KernelReport, distances, jit
from .inspection.sites import NOT_RUN, UNDECIDED, UNUSED, FusedCall, is_differentiated
from .machine import attached_platform
from .simulation.state import simulated

__all__ = ["FusedCall", "KernelReport", "assert_fused", "fused_calls", "uses_cudnn_backend"]

_ARRAYS = (jax.Array, np.ndarray, jax.ShapeDtypeStruct)
_HIDDEN = (
    "hint: values can hide a kernel too: zero weights behind it, NaN, or an update that rounds to "
    "nothing. Pass random weights, and return the loss and the gradients."
)


def _trace(fn: Callable[..., Any], args: Any, kwargs: Any, evidence: Evidence) -> Inspected:
    """Trace the arrays among the arguments, wherever they are. The rest stay Python values."""
    leaves, tree = jax.tree.flatten((args, kwargs))

    def of_arrays(*arrays: Any) -> Any:
        rest = iter(arrays)
        filled = [next(rest) if isinstance(x, _ARRAYS) else x for x in leaves]
        args, kwargs = jax.tree.unflatten(tree, filled)
        return [x for x in jax.tree.leaves(fn(*args, **kwargs)) if isinstance(x, jax.Array)]

    with active(evidence):
        arrays = tuple(x for x in leaves if isinstance(x, _ARRAYS))
        inspected = Inspected(of_arrays, arrays, jit(of_arrays).trace(*arrays), evidence)
        inspected.lower()
    return inspected


def _by_compiling(inspected: Inspected) -> tuple[FusedCall, ...]:
    """With only shapes, what counts is what the compiler cannot remove."""
    kept = probes.surviving(inspected.probed.lower(*inspected.args).compile().as_text())
    runs = {site.index: site.call.runs for site in inspected.sites if site.index in kept}
    return tuple(
        replace(call, status=UNDECIDED)
        if call.used and any(name.startswith(("cond", "while")) for name in call.control_flow)
        else call
        for call in inspected.calls(runs, used=kept)
    )


def _by_running(inspected: Inspected) -> tuple[FusedCall, ...]:
    run = functools.partial(inspected.probed, *inspected.args)
    runs = probes.run_with(run)[1]

    @functools.cache
    def baseline(on: frozenset[int]) -> tuple[Any, list[float]]:
        # Atomic additions make a GPU's gradients differ from run to run.
        outputs = probes.run_with(run, on)[0]
        return outputs, distances(outputs, probes.run_with(run, on)[0])

    def matters(index: int, others: frozenset[int] = frozenset()) -> bool:
        outputs, noise = baseline(others)
        changes = distances(outputs, probes.run_with(run, others | {index})[0])
        return any(change > 8 * floor for change, floor in zip(changes, noise, strict=True))

    # At a stationary point, such as all zeros, a cotangent appears only once the forward is off.
    forward = frozenset(s.index for s in inspected.sites if s.call.direction == "forward")
    used = [n for n in runs if matters(n) or (n not in forward and matters(n, forward))]
    return inspected.calls(runs, used)


def _calls(inspected: Inspected) -> tuple[FusedCall, ...]:
    if not inspected.sites:
        return ()
    abstract = any(isinstance(x, jax.ShapeDtypeStruct) for x in inspected.args)
    with active(inspected.evidence):
        return _by_compiling(inspected) if abstract else _by_running(inspected)


def _evidence(backend: str) -> Evidence:
    chip = simulated()
    return resolve(backend, chip.name if chip else None, None)


def _fell_back(inspected: Inspected, calls: tuple[FusedCall, ...]) -> list[FusedCall]:
    """The calls that do no work, apart from branches not taken for the sake of another kernel."""
    pairs = list(zip(inspected.sites, calls, strict=True))
    taken = {branch for site, call in pairs if call.used for branch in site.branches}
    served = {number for number, _ in taken}
    return [
        call
        for site, call in pairs
        if not call.used
        and not (call.status == NOT_RUN and any(n in served for n, _ in set(site.branches) - taken))
    ]


def _judge(inspected: Inspected, layers: int | None, backward: bool | None) -> KernelReport:
    calls = _calls(inspected)
    kernel = KERNEL_LABELS[inspected.evidence.backend or "pallas"]
    if backward is None:
        backward = is_differentiated(inspected.traced.jaxpr)
    used = [call for call in calls if call.used]
    again = sum(call.runs for call in used if call.recomputed)
    forwards = sum(call.runs for call in used if call.direction == "forward") - again
    # Splash's backward pass is one or two kernels, of which one always computes dk and dv.
    backwards = sum(c.runs for c in used if c.direction == "backward" and "_dq_" not in c.kernel)
    # A gradient may need nothing of a layer's first forward call, so the other calls count too.
    count = max(forwards, again, backwards if kernel != "Pallas" else min(backwards, 1))
    idle = _fell_back(inspected, calls)
    spared = sum(max(c.runs, 1) for c in idle if c.direction == "forward" and not c.recomputed)
    if forwards + spared <= min(count, backwards):
        idle = [call for call in idle if call.direction == "backward"]

    many = f"{count} layers use" if count > 1 else "1 layer uses"
    ok = False
    if not calls:
        summary = f"the program has no call of a {kernel} kernel"
    elif not count:
        summary = f"no {kernel} kernel does any of the work"
    elif backward and backwards < count:
        summary = f"{many} {kernel} forward, but {backwards or 'none'} backward"
    elif idle:
        summary = f"{many} {kernel}, but other calls of it do none of the work"
    elif layers not in (None, count):
        summary = f"{many} {kernel}, not {layers}"
    else:
        ways = "both ways" if backwards >= count else "forward"
        ok, summary = True, f"{'all ' if count > 1 else ''}{many} {kernel}, {ways}"
    return KernelReport(ok, summary, calls)


def uses_cudnn_backend(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    """Whether cuDNN's attention or LSTM does the work of `fn(*args, **kwargs)`.

    If `fn` takes a gradient, that has to hold for the backward pass too. Without a GPU the answer
    is for the enclosing `with target(...)`, or for an H100. `assert_fused` says why.
    """
    chip = simulated()
    if chip is not None and chip.platform != "gpu":
        return False
    return _judge(_trace(fn, args, kwargs, _evidence("cudnn")), None, None).ok


def fused_calls(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[FusedCall]:
    """Every call of a cuDNN or Pallas kernel in `fn(*args, **kwargs)`, used or not."""
    chip = simulated()
    platform = chip.platform if chip else attached_platform()
    if chip is not None and platform == "cpu":
        evidence = resolve(None, chip.name, None)
    else:
        evidence = replace(_evidence("splash" if platform == "tpu" else "cudnn"), backend=None)
    return list(_calls(_trace(fn, args, kwargs, evidence)))


def assert_fused(
    fn: Callable[..., Any],
    /,
    *args: Any,
    backend: str = "cudnn",
    layers: int | None = None,
    backward: bool | None = None,
    **kwargs: Any,
) -> KernelReport:
    """Assert that the backend's kernels do the work of `fn(*args, **kwargs)`, and explain.

    Args:
        fn: Jitted or not. Bind keywords of its own that clash with these by `functools.partial`.
        backend: "cudnn", "splash" or "pallas".
        layers: How many times a kernel has to be applied. A layer that never tries the kernel
            leaves no call site, so only this count can miss it.
        backward: Whether each forward call needs a backward one. By default, if `fn` takes a
            gradient.

    Returns:
        The report, which prints as the summary, the call sites and the evidence.
    """
    __tracebackhide__ = True
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    if layers is not None and not (isinstance(layers, Integral) and layers > 0):
        raise SetupError(f"layers takes a positive whole number, not {layers!r}")
    inspected = _trace(fn, args, kwargs, _evidence(backend))
    found = _judge(inspected, layers, backward)
    with active(inspected.evidence):
        report = inspected.explain(found.ok, [found.explanation], found.calls)
    hidden = not report.ok and any(call.status == UNUSED for call in report.calls)
    explanation = "\n".join(
        [report.explanation, *[_HIDDEN] * hidden, f"evidence: {inspected.evidence.description}"]
    )
    if not report.ok:
        raise AssertionError(explanation)
    return replace(report, explanation=explanation)
