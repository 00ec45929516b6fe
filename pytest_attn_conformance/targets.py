"""The chips that code can be checked against. Importing this module does not import jax."""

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

    @property
    def lowering_platform(self) -> str:
        return "cuda" if self.platform == "gpu" else self.platform


TARGETS = {
    chip.name: chip
    for chip in (
        Target("h100", "gpu", "H100", "NVIDIA H100 80GB HBM3", "9.0"),
        Target("a100", "gpu", "A100", "NVIDIA A100-SXM4-80GB", "8.0"),
        Target("tpu-v5e", "tpu", "TPU v5e", "TPU v5 lite"),
        Target("tpu-v6e", "tpu", "TPU v6e", "TPU v6 lite"),
        Target("cpu", "cpu", "CPU", "cpu"),
    )
}
BACKENDS = ("cudnn", "splash", "pallas")
EVIDENCE_LEVELS = ("simulated", "compiled", "device")
KERNEL_LABELS = {"cudnn": "cuDNN", "splash": "splash", "pallas": "Pallas"}
# The first target of a backend is its default.
FITTING_TARGETS = {
    "cudnn": ("h100", "a100"),
    "splash": ("tpu-v5e", "tpu-v6e"),
    "pallas": ("tpu-v5e", "tpu-v6e", "h100", "a100"),
}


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

    @property
    def computed_on(self) -> Platform:
        return self.target.platform if self.level == "device" else "cpu"
