"""A probe behind each kernel call: it counts runs, and spoils the call's results when switched on.

If the program's outputs stay the same while a probe is on, that call did not do the work. The
switch is read at run time, so one compilation answers for every call site.
"""

import collections
import functools
import re
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from ....errors import own_work
from .. import host_call
from ..private import private

_SCOPE = "attn_conformance_probe_"


@dataclass(frozen=True)
class _Board:
    on: Collection[int]
    strength: float
    runs: dict[int, float] = field(default_factory=lambda: collections.defaultdict(float))


# XLA calls the probes on its own threads, so the switches cannot be thread-local.
_boards: list[_Board] = []
_one_at_a_time = threading.RLock()
_counting = threading.Lock()


def _strength(site: int, copies: int) -> np.float32:
    """Count one run of a site that `copies` devices execute together. 0 means switched off."""
    for board in _boards[-1:]:
        with _counting:
            board.runs[site] += 1 / copies
        return np.float32(board.strength * (site in board.on))
    return np.float32(0)


def _magnitude(xp: Any, x: Any) -> Any:
    x = xp.abs(x.astype(np.float32))
    return xp.max(xp.where(xp.isfinite(x), x, 0), initial=0)


def _spoiled(xp: Any, results: Sequence[Any], backward: bool, strength: Any) -> list[Any]:
    """Raise every element by about `strength` times the size of its array.

    Upwards only, since lower softmax statistics would overflow in the backward pass. Unevenly,
    since a normalisation would remove a constant. Gradients that are all zero stay so: that call
    was given no cotangent.
    """
    sizes = [_magnitude(xp, x) for x in results]
    fallback = functools.reduce(xp.maximum, sizes) if backward else np.float32(1)
    spoiled = []
    for x, size in zip(results, sizes, strict=True):
        ripple = (1 + np.arange(x.shape[-1]) % 3 if x.ndim else np.array(1)).astype(np.float32) / 3
        ripple = ripple.reshape((1,) * (x.ndim - 1) + ripple.shape)
        wide = x.astype(np.float32)
        raised = wide + strength * (xp.abs(wide) / 2 + ripple * xp.where(size > 0, size, fallback))
        raised = xp.minimum(raised, np.float32(jnp.finfo(x.dtype).max))
        spoiled.append(xp.where(xp.isfinite(wide), raised, wide).astype(x.dtype))
    return spoiled


@own_work()
def _spoil_on_host(spec: dict[str, Any], results: list[np.ndarray], shapes: Any) -> Any:
    strength = _strength(spec["site"], 1)
    return _spoiled(np, results, spec["backward"], strength) if strength else results


def _read_switch(spec: dict[str, Any], operands: list[np.ndarray], shapes: Any) -> Any:
    return [_strength(spec["site"], spec["copies"])]


def _runs_on_cpu(ctx: Any) -> bool:
    return tuple(ctx.module_context.platforms) == ("cpu",)


@own_work()
def _lower(ctx: Any, *values: Any, site: int, backward: bool) -> Any:
    axes = ctx.module_context.axis_context
    manual = not hasattr(axes, "num_devices")
    devices = axes.mesh.size if manual else axes.num_devices
    on_cpu = _runs_on_cpu(ctx)
    flag = jax.ShapeDtypeStruct((), np.float32)

    def probe(*results: Any) -> Any:
        if on_cpu and devices == 1 and all(host_call.can_pass(x.dtype) for x in results):
            return host_call.call("spoil", {"site": site, "backward": backward}, results, *results)
        # Only a scalar visits the host, so the results keep their devices and their sharding. It
        # depends on the results so that XLA cannot move the visit out of a loop.
        anchor = _magnitude(jnp, results[0])
        if on_cpu:
            (on,) = host_call.call("switch", {"site": site, "copies": devices}, [flag], anchor)
        else:
            copies = devices if manual else 1
            on = jax.pure_callback(lambda _: _strength(site, copies), flag, anchor)
        spoiled = _spoiled(jnp, results, backward, on)
        return [jnp.where(on > 0, new, old) for new, old in zip(spoiled, results, strict=True)]

    return mlir.lower_fun(probe, multiple_results=True)(ctx, *values)


_probe_p = core.Primitive("attn_conformance_probe")
_probe_p.multiple_results = True
_probe_p.def_abstract_eval(lambda *avals, **_: avals)
mlir.register_lowering(_probe_p, _lower)
host_call.ROUTINES.update(spoil=_spoil_on_host, switch=_read_switch)


def is_probe(eqn: Any) -> bool:
    return eqn.primitive is _probe_p


def attach(eqn: Any, site: int, backward: bool, results: int | None) -> list[Any]:
    """The equation, followed by a probe on the floating-point ones among its first `results`."""
    host_call.register()
    dropped = private("jax._src.core", "DropVar")
    probed = [
        var
        for var in eqn.outvars[:results]
        if not isinstance(var, dropped) and jnp.issubdtype(var.aval.dtype, jnp.floating)
    ]
    if not probed:
        return [eqn]
    # NumPy keeps its first answer about a dtype, and on XLA's threads it would see no subnormals.
    for var in probed:
        jnp.finfo(var.aval.dtype)
    fresh = {var: core.Var(var.aval) for var in probed}
    scope = eqn.source_info.name_stack.extend(f"{_SCOPE}{site}")
    probe = eqn.replace(
        primitive=_probe_p,
        invars=list(fresh.values()),
        outvars=probed,
        params={"site": site, "backward": backward},
        effects=frozenset(),
        source_info=eqn.source_info.replace(name_stack=scope),
    )
    return [eqn.replace(outvars=[fresh.get(var, var) for var in eqn.outvars]), probe]


def run_with(
    run: Callable[[], Any], on: Collection[int] = (), strength: float = 1
) -> tuple[Any, dict[int, int]]:
    """The outputs of `run()` with the probes of these sites on, and how often each site ran."""
    with _one_at_a_time:
        board = _Board(on, strength)
        _boards.append(board)
        try:
            outputs = jax.block_until_ready(run())
        finally:
            _boards.pop()
    return outputs, {site: round(runs) for site, runs in board.runs.items()}


def surviving(compiled_text: str) -> set[int]:
    """The sites whose probes the compiler kept."""
    return {int(site) for site in re.findall(rf"{_SCOPE}(\d+)", compiled_text)}
