"""Chooses the strongest evidence that this machine can give."""

import os
from contextlib import AbstractContextManager
from functools import partial

import jax

from ...errors import SetupError, unknown
from ...targets import (
    AMPERE,
    FUSED,
    REQUIREMENTS,
    TARGETS,
    Evidence,
    Platform,
    Target,
    find_target,
    fitting_targets,
    kernel_label,
    require_backend,
)
from . import compilers
from .machine import attached_platform, attached_stands_for, cudnn_version
from .simulation.patching import simulate
from .startup import gpu_exists

NO_COMPILER = "ATTN_NO_COMPILER"


def active(evidence: Evidence) -> AbstractContextManager[None]:
    """Trace and run inside this. It can be entered any number of times."""
    attached = evidence.level == "device" and evidence.target.platform == attached_platform()
    return simulate(None if attached else evidence.target)


def _attached_target(platform: Platform) -> Target:
    if platform == "cpu":
        return TARGETS["cpu"]
    device = jax.devices()[0]
    kind, capability = device.device_kind, getattr(device, "compute_capability", "")
    return Target(platform, platform, kind, kind, capability)


def _choose_target(backend: str | None, name: str | None) -> Target | None:
    require_backend(backend)
    chip = None if name is None else find_target(name)
    if backend is None:
        return chip
    fitting = fitting_targets(backend)
    if chip is not None and chip.name not in fitting:
        raise SetupError(
            f"{kernel_label(backend)} kernels do not run on the target {chip.name!r}. "
            f"Choose from: {', '.join(fitting)}."
        )
    return chip or TARGETS[fitting[0]]


def resolve(
    backend: str | None,
    target_name: str | None,
    require: str | None,
    least_capability: float = AMPERE,
) -> Evidence:
    """The strongest evidence that this machine has for the backend's kernels on the target."""
    if require is not None and require not in REQUIREMENTS:
        raise unknown("evidence level", require, REQUIREMENTS)
    chip = _choose_target(backend, target_name)
    platform, version = attached_platform(), f"jax {jax.__version__}"
    evidence = partial(Evidence, lowered_by=version)
    attached = _attached_target(platform)
    any_chip = backend == FUSED and target_name is None and platform != "cpu"
    if chip is None or any_chip or attached_stands_for(chip, least_capability):
        chip = attached
    if platform not in ("cpu", chip.platform) or (platform == "cpu" and gpu_exists()):
        version += f" (the {'GPU' if platform == 'cpu' else attached.label} is not used)"
    if chip is attached or chip.platform == "cpu":
        cudnn = f"cuDNN {cudnn_version()}, " if chip.platform == "gpu" and cudnn_version() else ""
        return evidence("device", backend, chip, f"{chip.label}, {cudnn}{version}")
    why = f"no {chip.platform.upper()} is attached: JAX runs on the {platform.upper()} here"
    if chip.platform == platform:
        why = f"the attached {attached.label} does not run the {chip.label}'s kernels"
        version += f" ({why})"
    if require == "device":
        raise SetupError(f"device evidence is required, but {why}.")
    if backend is not None or require == "compiled":
        turned_off = os.environ.get(NO_COMPILER, "0") not in ("", "0")
        missing = f"{NO_COMPILER} is set" if turned_off else compilers.why_missing(chip)
        if missing is None:
            description = f"compiled for {chip.label} with no device, values simulated, {version}"
            return evidence("compiled", backend, chip, description)
        if require == "compiled":
            raise SetupError(f"compiled evidence for {chip.label} is required, but {missing}.")
    return evidence("simulated", backend, chip, f"simulated {chip.label}, {version}")
