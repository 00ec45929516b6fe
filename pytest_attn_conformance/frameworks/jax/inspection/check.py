"""Ask of a JAX function, up to a whole training step, whether fused kernels do its work."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ....errors import CannotRun, unknown
from ....targets import BACKENDS, Evidence, require_backend
from ...calls import FusedCall, KernelReport, require_layers
from .. import debugging
from ..evidence import active, resolve
from ..jaxprs import equations
from ..machine import attached_platform
from ..simulation.stand_ins import own_limits
from ..simulation.state import simulated
from . import results
from .inspected import Inspected, jit
from .iterators import is_iterator
from .state import unchanged
from .swallowed import watching
from .work import Work

_TRACED = (
    "The kernel check traces the function as jax.jit does. Pass the part of your step that can be "
    "jitted, and pass a model that it updates as an argument."
)


def _is_array(value: Any) -> bool:
    arrays = jax.Array | np.ndarray | jax.ShapeDtypeStruct
    return isinstance(value, arrays) and not results.is_ref(value)


@contextmanager
def _inspecting(
    fn: Callable[..., Any], args: Any, kwargs: Any, evidence: Evidence
) -> Iterator[Inspected]:
    """Trace the arrays among the arguments, wherever they are. The rest stay Python values."""
    leaves, tree = jax.tree.flatten((args, kwargs), is_leaf=is_iterator)

    def of_arrays(*arrays: Any) -> Any:
        rest = iter(arrays)
        filled = [next(rest) if _is_array(x) else x for x in leaves]
        return results.of_call(fn, *jax.tree.unflatten(tree, filled))

    with debugging.switched_off(), active(evidence), ExitStack() as stack:
        arrays = tuple(filter(_is_array, leaves))
        try:
            with watching() as swallowed:
                traced = jit(of_arrays).trace(*arrays)
        except Exception as error:
            if isinstance(error, jax.errors.JAXTypeError) or "trace level" in str(error):
                error.add_note(_TRACED)
            raise
        if pure := results.on_copies_of_refs(traced.jaxpr):
            traced = jit(pure).trace(*arrays)
        if any("callback" in eqn.primitive.name for eqn in equations(traced.jaxpr)):
            stack.enter_context(unchanged((fn, args, kwargs)))
            stack.callback(jax.effects_barrier)
        inspected = Inspected(of_arrays, arrays, traced, evidence, False, swallowed)
        try:
            with own_limits():
                lowered = inspected.lower()
                if inspected.sites and evidence.level != "device":
                    lowered.compile()
                    inspected.try_open_calls()
        except CannotRun:
            inspected.stand_in()
            inspected.evidence = replace(evidence, description=evidence.when_only_lowered)
        yield inspected


def _evidence(backend: str) -> Evidence:
    chip = simulated()
    return resolve(backend, chip.name if chip else None, None)


def uses_cudnn_backend(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    chip = simulated()
    if chip is not None and chip.platform != "gpu":
        return False
    with _inspecting(fn, args, kwargs, _evidence("cudnn")) as inspected:
        return Work(inspected).verdict(None, None)[0]


def fused_calls(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[FusedCall]:
    chip = simulated()
    platform = chip.platform if chip else attached_platform()
    if chip is not None and platform == "cpu":
        evidence = resolve(None, chip.name, None)
    else:
        evidence = replace(_evidence("splash" if platform == "tpu" else "cudnn"), backend=None)
    with _inspecting(fn, args, kwargs, evidence) as inspected:
        return list(Work(inspected).calls)


def assert_fused(
    fn: Callable[..., Any],
    /,
    *args: Any,
    backend: str = "cudnn",
    layers: int | None = None,
    backward: bool | None = None,
    **kwargs: Any,
) -> KernelReport:
    __tracebackhide__ = True
    if backend in (None, "none"):
        raise unknown("backend", backend, BACKENDS)
    require_backend(backend)
    require_layers(layers)
    with _inspecting(fn, args, kwargs, _evidence(backend)) as inspected:
        work = Work(inspected)
        ok, summary, hints = work.verdict(layers, backward)
        found = inspected.explain(ok, [summary], work.calls)
    lines = [found.explanation, *(f"hint: {hint}" for hint in hints)]
    explanation = "\n".join([*lines, f"evidence: {inspected.evidence.description}"])
    if not ok:
        raise AssertionError(explanation)
    return replace(found, explanation=explanation)
