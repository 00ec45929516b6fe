"""Runs Pallas kernels on the CPU, in the first of JAX's interpreters that takes them.

The plain one turns a kernel into ordinary operations, and is fast. Each chip also has its own,
which models memory spaces, barriers and copies through callbacks into Python, and is slow.
"""

import contextlib
import functools
import io
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ....errors import CannotRun
from ....frames import describe
from .. import host_call
from ..jaxprs import equations, map_nested, with_equations, within
from ..private import private
from .disguise import Patch
from .rules import executions, override, rule_of
from .state import simulated

PRIMITIVES = ("pallas_call", "mpmd_map")
_CHIPS_OWN = {
    "gpu": ("jax._src.pallas.mosaic_gpu.interpret.params", "InterpretGPUParams"),
    "tpu": ("jax.experimental.pallas.tpu", "InterpretParams"),
}
_RESETS = {
    "jax._src.pallas.mosaic_gpu.interpret.gpu_callbacks": "reset_gpu_interpret_mode_state",
    "jax.experimental.pallas.tpu": "reset_tpu_interpret_mode_state",
}
_IN_AN_INTERPRETER = re.compile(r"/pallas/mosaic(_gpu)?/interpret")
_GAP = re.compile(r"^(?:Attribute|NotImplemented|Type)Error\b.*", re.MULTILINE)


class _TurnedDown(CannotRun):
    """By an interpreter."""


def kernel_name(params: Any) -> str:
    body = params.get("jaxpr") or params["jaxprs"][0]
    return str(params.get("name") or body.debug_info.func_name)


def register() -> None:
    host_call.ROUTINES["count_pallas"] = _count
    _interpret(private("jax._src.pallas.pallas_call", "pallas_call_p"))
    with contextlib.suppress(ImportError):  # Before it, `pl.kernel` became a `pallas_call`.
        _interpret(import_module("jax._src.pallas.mpmd").mpmd_map_p)


def _count(spec: dict[str, Any], operands: list[np.ndarray], shapes: Any) -> Any:
    executions["pallas"] += 1
    return operands


def _interpret(primitive: Any) -> None:
    jax_rule = rule_of(primitive, "cpu")

    def lower(ctx: Any, *args: Any, interpret: Any, **params: Any) -> Any:
        if interpret and interpret is not _chips_own():
            return jax_rule(ctx, *args, interpret=interpret, **params)
        try:
            results = list(jax_rule(ctx, *args, interpret=interpret or True, **params))
        except Exception as error:
            why = describe(error).partition("\n")[0][:160]
            raise _TurnedDown(f"no interpreter runs {kernel_name(params)} ({why})") from error
        # Behind every result, since XLA drops the count with one that goes unused, such as scratch.
        for index, aval in enumerate(ctx.avals_out):
            if host_call.can_pass(aval.dtype):
                result = results[index]
                counter = ir.Operation.create("stablehlo.custom_call", [result.type], [result])
                host_call.redirect(counter, "count_pallas", {})
                results[index] = counter.results[0]
        return results

    override(primitive, "cpu", lower, ("gpu", "tpu"))


def _chips_own() -> Any:
    chip = simulated()
    return _settings(chip.platform) if chip else None


@functools.cache
def _settings(platform: str) -> Any:
    """What selects the platform's own interpreter, or None if this jax has none."""
    module, name = _CHIPS_OWN[platform]
    with contextlib.suppress(ImportError, AttributeError):
        # By default it raises on a read out of bounds, and fills new memory with NaN.
        return getattr(import_module(module), name)(detect_races=True)
    return None


def in_the_tpus_own(jaxpr: Any) -> Any:
    """The program with its kernels in the TPU's interpreter, or None if it has none for that.

    The plain one moves a slice back within bounds, and ends a copy as soon as it starts.
    """
    if any(map(_needs_a_chip, equations(jaxpr))) and (settings := _settings("tpu")):
        return _interpreted(jaxpr, settings)
    return None


@contextlib.contextmanager
def raising_races() -> Iterator[None]:
    """Around a run in a chip's interpreter, which in older versions only prints a race."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            yield
    except RuntimeError as error:
        _raise_any_race(str(error))
        raise
    finally:
        sys.stdout.write(printed.getvalue())
    _raise_any_race(printed.getvalue())


def _raise_any_race(text: str) -> None:
    if race := re.search("RACE DETECTED(\n  .*)*", text):
        raise RuntimeError(re.sub("\n  clock: .*", "", race[0])) from None


def is_slow(jaxpr: Any, lowered_text: str) -> bool:
    """Whether it was lowered with a chip's own interpreter, whose effects it did not have."""
    return "jax.token" in lowered_text and not jaxpr.effects


def recover(error: str) -> None:
    """Reset a chip's interpreter after an error in it, and raise `CannotRun` for a gap of its own.

    What it finds wrong with a kernel, such as a read out of bounds, has another type.
    """
    if not _IN_AN_INTERPRETER.search(error):
        return
    for module, name in _RESETS.items():
        getattr(sys.modules.get(module), name, lambda: None)()
    # The failed call's token would hand its error to the next call with effects, the host's too.
    private("jax._src.dispatch", "runtime_tokens").clear()
    if gaps := _GAP.findall(error):
        raise CannotRun(f"no interpreter runs its kernel ({gaps[-1][:160]})")


def retrying_patch() -> Patch:
    """A chip's own interpreter has effects, which the whole program must declare. So it cannot be
    chosen inside a kernel's lowering rule, only before the program is lowered again."""
    home = "jax._src.interpreters.pxla"
    real = private(home, "lower_sharding_computation")

    def lower(jaxpr: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return real(jaxpr, *args, **kwargs)
        except _TurnedDown:
            if (settings := _chips_own()) is None:
                raise
            return real(_interpreted(jaxpr, settings), *args, **kwargs)

    return private(home), "lower_sharding_computation", lower


def _needs_a_chip(eqn: Any) -> bool:
    triton = "triton" in type(eqn.params.get("compiler_params")).__module__
    return eqn.primitive.name in PRIMITIVES and not (eqn.params["interpret"] or triton)


def _interpreted(jaxpr: Any, settings: Any) -> Any:
    if hasattr(core := private("jax._src.pallas.core"), "get_interpret_effects"):
        effects = core.get_interpret_effects(settings)
    else:  # With only the TPU's interpreter, jax keeps it beside that.
        effects = private("jax._src.pallas.mosaic.interpret", "get_interpret_effects")()

    def changed(eqn: Any) -> Any:
        if not any(map(_needs_a_chip, within(eqn))):
            return eqn
        if _needs_a_chip(eqn):
            eqn = eqn.replace(params={**eqn.params, "interpret": settings})
        else:
            eqn = map_nested(eqn, lambda inner, _: _interpreted(inner, settings))
        return eqn.replace(effects=eqn.effects | effects)

    return with_equations(jaxpr, [changed(eqn) for eqn in jaxpr.eqns], effects)
