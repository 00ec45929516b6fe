"""What JAX finds attached to this machine."""

from typing import cast

import jax

from ...errors import SetupError
from ...targets import AMPERE, Platform, Target, cudnn_release
from . import startup
from .private import private


def attached_platform() -> Platform:
    """The platform that JAX really runs on. This starts JAX's backends."""
    startup.prepare()
    try:
        platform = jax.default_backend()
    except RuntimeError as error:
        raise SetupError(f"JAX could not start its backend: {error}") from error
    if platform == "cpu" and jax.config.values["jax_platforms"] != "cpu" and startup.gpu_exists():
        raise SetupError(
            "this machine has an NVIDIA GPU, but JAX did not initialise it. Install a CUDA build "
            "of jax that fits the driver, or set JAX_PLATFORMS=cpu to simulate on purpose."
        )
    # JAX_PLATFORMS=cuda leaves the CPU out, but callbacks and the simulation run on it.
    backends = private("jax._src.xla_bridge", "backends")()
    if "cpu" not in backends:
        backends["cpu"] = private("jax._src.xla_bridge", "_init_backend")("cpu")
    return cast(Platform, platform)


def attached_stands_for(chip: Target, least_capability: float = AMPERE) -> bool:
    """Whether the attached device runs this chip's kernels. An old GPU or AMD's does not."""
    if attached_platform() != chip.platform:
        return False
    if chip.platform != "gpu":
        return True
    capability = getattr(jax.devices()[0], "compute_capability", "")  # AMD's read "gfx942".
    return capability[:1].isdigit() and float(capability) >= least_capability


def cudnn_version() -> str:
    """Of the library that JAX has loaded for an attached GPU; else empty."""
    versions = private("jax._src.lib", "cuda_versions") if attached_platform() == "gpu" else None
    if versions is None:
        return ""
    return cudnn_release(versions.cudnn_get_version())
