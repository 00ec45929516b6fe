"""The chips that code can be checked against. Importing this module does not import jax."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from ..errors import SetupError, unknown

Platform = Literal["gpu", "tpu", "cpu"]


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
LEVELS = ("simulated", "compiled", "device")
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


@contextmanager
def target(name: str) -> Iterator[Target]:
    """Run the block as if this chip were attached.

    Device queries name the chip, cuDNN calls run on a model and Pallas kernels on the interpreter,
    all on the CPU and only in this thread. Where a chip of the same platform is really attached,
    the block runs on that one.
    """
    chip = find_target(name)
    from .evidence import attached_platform
    from .simulation import simulate

    attached = attached_platform() == chip.platform != "cpu"
    with simulate(None if attached else chip):
        yield chip
