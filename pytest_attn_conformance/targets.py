"""The chips that code can be checked against. Importing this module does not import jax."""

import difflib
import re
from dataclasses import dataclass
from typing import Literal

from .errors import SetupError, unknown

Platform = Literal["gpu", "tpu", "cpu"]
AMPERE = 8.0
"""The compute capability from which a GPU has fused attention. A T4 has 7.5, a V100 7.0."""


@dataclass(frozen=True)
class Target:
    name: str
    platform: Platform
    label: str
    device_kind: str = ""
    compute_capability: str = ""
    cores: int = 0
    """A GPU's multiprocessors, or the TensorCores of a TPU device."""
    shared_memory: int = 0
    """The most bytes that one block of a GPU kernel may ask for."""
    memory_gib: int = 0

    @property
    def lowering_platform(self) -> str:
        return "cuda" if self.platform == "gpu" else self.platform


TARGETS = {
    chip.name: chip
    for chip in (
        Target("h100", "gpu", "H100", "NVIDIA H100 80GB HBM3", "9.0", 132, 232_448, 80),
        Target("a100", "gpu", "A100", "NVIDIA A100-SXM4-80GB", "8.0", 108, 166_912, 80),
        Target("tpu-v5e", "tpu", "TPU v5e", "TPU v5 lite", cores=1, memory_gib=16),
        Target("tpu-v6e", "tpu", "TPU v6e", "TPU v6 lite", cores=1, memory_gib=32),
        Target("cpu", "cpu", "CPU", "cpu"),
    )
}
FUSED = "fused"
"""As a backend, any fused kernel that the framework can see."""
BACKENDS = (FUSED, "cudnn", "splash", "pallas")
EVIDENCE_LEVELS = ("simulated", "compiled", "device")
LOWERED = "lowered"
"""Weaker than these, and no property of the machine: a case has it if its kernel cannot run."""
REQUIREMENTS = (LOWERED, *EVIDENCE_LEVELS)
_FITTING_TARGETS = {
    "cudnn": ("h100", "a100"),
    "splash": ("tpu-v5e", "tpu-v6e"),
    "pallas": ("tpu-v5e", "tpu-v6e", "h100", "a100"),
}


def is_custom(backend: str | None) -> bool:
    """Whether it names a custom call, or several as in `mha_fwd|mha_bwd`."""
    return backend not in (None, "none", *BACKENDS)


def require_backend(backend: object) -> None:
    """Any other name is a custom call's, unless it looks like a slip."""
    if backend in (None, "none", *BACKENDS):
        return
    if str(backend).startswith(("__cudnn", "cudnn_rnn")):
        raise SetupError(f'{backend} is one of JAX\'s own cuDNN calls; say backend="cudnn"')
    slip = difflib.get_close_matches(str(backend).lower(), (*BACKENDS, "none"), cutoff=0.8)
    if slip or not isinstance(backend, str) or not re.fullmatch(r"[^\s|]+(\|[^\s|]+)*", backend):
        raise SetupError(f"{unknown('backend', backend, BACKENDS)} Or name a custom call.")


def kernel_label(backend: str | None) -> str:
    labels = {"cudnn": "cuDNN", "pallas": "Pallas", "onednn": "oneDNN", "triton": "Triton"}
    return labels.get(name := backend or "pallas", name)


def cudnn_release(number: int) -> str:
    """9.26.0 for 92600, which is how the library gives its version."""
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def fitting_targets(backend: str) -> tuple[str, ...]:
    """The first is the backend's default."""
    return _FITTING_TARGETS.get(backend, tuple(TARGETS))


def find_target(name: str) -> Target:
    if name in ("gpu", "tpu"):
        chips = ", ".join(chip.name for chip in TARGETS.values() if chip.platform == name)
        raise SetupError(f"a target is a chip, not a platform. For a {name.upper()}: {chips}.")
    if name not in TARGETS:
        raise unknown("target", name, TARGETS)
    return TARGETS[name]


@dataclass(frozen=True)
class Evidence:
    """What a result rests on: a device, the vendor's compiler, or a simulation."""

    level: str
    backend: str | None
    target: Target
    description: str
    kernel_unchecked: str = ""
    """Why the backend's promise cannot be checked here, if it cannot."""
    lowered_by: str = ""
    """The framework and its version, if it can lower what it cannot run."""

    @property
    def when_only_lowered(self) -> str:
        text = f"lowered for {self.target.label}, no value checked, {self.lowered_by}"
        return text if self.lowered_by else ""

    @property
    def computed_on(self) -> Platform:
        return self.target.platform if self.level == "device" else "cpu"
