"""Which kernel calls of any function do its work, and whether together they do all of it."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax

from ....targets import kernel_label
from ...calls import (
    ABOVE_NOISE,
    CANCELLED,
    NOT_RUN,
    STRENGTHS,
    UNDECIDED,
    UNUSED,
    FusedCall,
    falling_back,
)
from . import probes
from .dataflow import Dataflow
from .inspected import Inspected, distances
from .sites import Site, is_differentiated

_NOISE_RUNS = 5

_NO_RESULT = "it computes no array that can be seen: return one, or pass in the object it updates"
_HIDDEN = (
    "values can hide a kernel too: zero weights behind it, NaN, or a learning rate of 0. Pass "
    "random weights, and return the loss and the gradients"
)
_NOISY = "its results differ from run to run, which can hide a kernel: pass it a fixed key or seed"
_FROZEN = "if those layers are frozen, call assert_fused with backward=False"


class _Runs:
    """Runs of one program with chosen probes on, compared with runs that have them off."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self._run = run
        self.noisy = False
        self._quiet = functools.cache(self._measure)

    def _measure(self, on: frozenset[int]) -> tuple[Any, list[float]]:
        """The results, and how far each moves by itself: by a callback, or a GPU's atomic sums."""
        outputs = self._with(on)
        noise = [distances(outputs, self._with(on))]
        if any(noise[0]):
            self.noisy = True
            noise += [distances(outputs, self._with(on)) for _ in range(_NOISE_RUNS)]
        return outputs, [max(each) for each in zip(*noise, strict=True)]

    def _with(self, on: frozenset[int], strength: float = 1) -> Any:
        return probes.run_with(self._run, on, strength)[0]

    def matters(self, site: int, others: frozenset[int] = frozenset()) -> bool:
        outputs, noise = self._quiet(others)
        for strength in (1,) if others else STRENGTHS:
            spoiled = self._with(others | {site}, strength)
            changes = distances(outputs, spoiled)
            if any(noise):  # It may drift, as a counter does, so the next run must differ too.
                changes = list(map(min, changes, distances(self._with(others), spoiled)))
            if any(c > ABOVE_NOISE * floor for c, floor in zip(changes, noise, strict=True)):
                return True
        return False


class Work:
    """Create it inside `active()`. It runs the function, unless only shapes are given."""

    def __init__(self, inspected: Inspected) -> None:
        self._inspected = inspected
        self._hints: list[str] = []
        self.calls: tuple[FusedCall, ...] = ()
        if inspected.sites:
            abstract = any(isinstance(x, jax.ShapeDtypeStruct) for x in inspected.args)
            calls = self._by_compiling() if abstract else self._by_running()
            self.calls = tuple(
                replace(call, status=CANCELLED) if self._flow.is_cancelled(site.index) else call
                for site, call in zip(inspected.sites, calls, strict=True)
            )

    @functools.cached_property
    def _flow(self) -> Dataflow:
        return Dataflow(self._inspected.jaxpr, self._inspected.args)

    def _by_compiling(self) -> tuple[FusedCall, ...]:
        """With only shapes, what counts is what the compiler cannot remove."""
        inspected = self._inspected
        kept = probes.surviving(inspected.probed.lower(*inspected.args).compile().as_text())
        runs = {site.index: site.call.runs for site in inspected.sites if site.index in kept}
        used = {site for site in kept if not self._flow.is_zeroed(site)}
        return tuple(
            replace(call, status=UNDECIDED)
            if call.used and any(name.startswith(("cond", "while")) for name in call.control_flow)
            else call
            for call in inspected.calls(runs, used)
        )

    def _by_running(self) -> tuple[FusedCall, ...]:
        inspected = self._inspected
        run = functools.partial(inspected.probed, *inspected.args)
        (outputs, counts), runs = probes.run_with(run), _Runs(run)
        # At a stationary point, such as all zeros, only an altered forward gives a cotangent.
        forward = frozenset(s.index for s in inspected.sites if s.call.direction == "forward")
        used = [
            n for n in counts if runs.matters(n) or (n not in forward and runs.matters(n, forward))
        ]
        calls = inspected.calls(counts, used)
        if not jax.tree.leaves(outputs):
            self._hints.append(_NO_RESULT)
        elif any(call.status == UNUSED for call in calls):
            self._hints.append(_NOISY if runs.noisy else _HIDDEN)
        return calls

    def _layers(self, calls: Iterable[tuple[int, FusedCall]]) -> int:
        """How many layers these calls serve. Remat and a second cotangent repeat a layer's."""
        return sum({self._flow.layer(site): call.runs for site, call in calls}.values())

    def _idle(self, backward: bool | None) -> list[FusedCall]:
        """The calls that do no work. A branch may yield to another with a kernel, and an optimiser
        may throw a gradient away."""
        pairs = list(zip(self._inspected.sites, self.calls, strict=True))
        taken = {branch for site, call in pairs if call.used for branch in site.branches}
        served = {number for number, _ in taken}

        def excused(site: Site, call: FusedCall) -> bool:
            if call.status == NOT_RUN and any(n in served for n, _ in {*site.branches} - taken):
                return True
            for_a_gradient = call.direction == "backward" or call.recomputed
            return for_a_gradient and (backward is False or not self._flow.is_live(site.index))

        return [call for site, call in pairs if not (call.used or excused(site, call))]

    def verdict(self, layers: int | None, backward: bool | None) -> tuple[bool, str, list[str]]:
        """Whether the kernels do the work, a sentence on that, and what may mend a failure."""
        kernel = kernel_label(self._inspected.evidence.backend)
        pairs = zip(self._inspected.sites, self.calls, strict=True)
        used = [(site.index, call) for site, call in pairs if call.used]
        ahead = [(site, call) for site, call in used if call.direction == "forward"]
        forwards = sum(call.runs for _, call in ahead if not call.recomputed)
        again = self._layers(pair for pair in ahead if pair[1].recomputed)
        # Splash's backward pass is one or two kernels, of which one always computes dk and dv.
        backwards = self._layers(p for p in used if p not in ahead and "_dq_" not in p[1].kernel)
        # A gradient may need nothing of a layer's first forward call, so the other calls count too.
        # Of other kernels, a layer may have several.
        one_each = all(call.backend in ("cudnn", "splash") for call in self.calls)
        count = max(forwards, again, backwards if one_each else min(backwards, 1))

        guessed = backward is None and is_differentiated(self._inspected.traced.jaxpr)
        frozen = [pair for pair in ahead if guessed and self._flow.is_frozen(pair[0])]
        moving = [pair for pair in ahead if (guessed or backward) and pair not in frozen]
        trained = max(
            self._layers(p for p in moving if p[1].recomputed == r) for r in (False, True)
        )
        idle = self._idle(backward)
        spared = sum(max(c.runs, 1) for c in idle if c.direction == "forward" and not c.recomputed)
        if forwards + spared <= min(count, max(again, backwards)):
            idle = [c for c in idle if c.direction == "backward" or c.status == CANCELLED]

        many = f"{count} layers use" if count > 1 else "1 layer uses"
        if not self.calls:
            return False, f"the program has no call of a {kernel} kernel", []
        if refusals := self._inspected.refusals():
            return False, falling_back(len(refusals), kernel), []
        if not count:
            return False, f"no {kernel} kernel does any of the work", self._hints
        if backwards < trained:
            summary = f"{many} {kernel} forward, but {backwards or 'none'} backward"
            return False, summary, self._hints + [_FROZEN] * guessed
        if idle:
            return False, f"{many} {kernel}, but other calls of it do none of the work", self._hints
        if layers not in (None, count):
            return False, f"{many} {kernel}, not {layers}", self._hints
        ways = "both ways" if backwards >= (trained or count) else "forward"
        if frozen:
            ways = (
                f"forward, and {backwards or 'none'} backward: no gradient passes through the rest"
            )
        return True, f"{'all ' if count > 1 else ''}{many} {kernel}, {ways}", []
