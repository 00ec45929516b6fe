"""Make the CPU answer device queries as the simulated chip would.

The devices stay real CPU devices, so meshes and `device_put` work. Only their description changes,
and only for callers outside JAX's core, which has to keep compiling for the CPU.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

import jax

from ....errors import NotModelled
from ....frames import is_ours
from ....targets import TARGETS, Target
from ..private import private
from . import questions
from .state import simulated

CUDA_VERSION = 13000
CUDNN_VERSION = 92600
CUDNN_ATTENTION = "jax._src.cudnn.fused_attention_stablehlo"

Patch = tuple[Any, str, Any]

# Kernel libraries inside JAX ask about the chip for the same reasons as a user's code does.
_KERNEL_CODE = (
    *("jax.experimental.pallas", "jax.experimental.mosaic"),
    *("jax._src.pallas", "jax._src.tpu_info"),
)
_CORE_CODE = ("jax.", "jaxlib.")
_PUBLIC_QUERIES = {
    "default_backend",
    "device_count",
    "devices",
    "local_device_count",
    "local_devices",
    "platform_dependent",
}


def _seen_from(frame: FrameType | None) -> Target | None:
    """The chip that the code in `frame` is to believe in."""
    chip = simulated()
    while chip and frame:
        module = frame.f_globals.get("__name__", "")
        core = module.startswith(_CORE_CODE) or is_ours(frame.f_code.co_filename)
        if module.startswith(_KERNEL_CODE) or not core:
            questions.note(frame)
            return chip
        if frame.f_code.co_name not in _PUBLIC_QUERIES:
            break
        frame = frame.f_back
    return None


class UnknownQuestion(AttributeError, NotModelled):
    """The real device may have the attribute, so asking for it is no fault."""


def _attribute(owner: type, name: str, answer: Callable[[Target], Any]) -> Patch:
    real = vars(owner)[name]

    def read(self: Any) -> Any:
        chip = _seen_from(sys._getframe(1))
        return answer(chip) if chip else real.__get__(self)

    return owner, name, property(read)


def _figures(chip: Target, number: int) -> dict[str, Any]:
    """The attributes that only one platform's devices have. A TPU slice is two chips wide."""
    if chip.platform == "tpu":
        return {"num_cores": chip.cores, "core_on_chip": 0, "coords": [number % 2, number // 2, 0]}
    return {
        "compute_capability": chip.compute_capability,
        "core_count": chip.cores,
        "device_vendor": "NVIDIA Corporation",
        "shared_memory_per_block_optin": chip.shared_memory,
    }


def _memory_stats(chip: Target) -> dict[str, int] | None:
    unused = dict.fromkeys(("bytes_in_use", "peak_bytes_in_use"), 0)
    return {"bytes_limit": chip.memory_gib * 2**30, **unused} if chip.memory_gib else None


def _platform_attributes() -> Patch:
    real = vars(jax.Device)["__getattr__"]

    def read(self: Any, name: str) -> Any:
        chip = None if name.startswith("_") else _seen_from(sys._getframe(1))
        if chip is None or chip.platform == "cpu":
            return real(self, name)
        if name in (figures := _figures(chip, self.id)):
            return figures[name]
        if any(name in _figures(other, 0) for other in TARGETS.values()):
            raise AttributeError(f"a {chip.platform.upper()} device has no attribute {name!r}")
        raise UnknownQuestion(f"the simulated {chip.label} has no figure for device.{name}")

    return jax.Device, "__getattr__", read


def _mesh_attributes() -> Iterator[Patch]:
    """Under a mesh, Pallas asks the mesh's own record of the device. Old versions have none."""
    owner = getattr(jax.sharding, "AbstractDevice", None)

    def patch(name: str, answer: Callable[[Target], Any]) -> Patch:
        real, kind = vars(owner)[name], vars(owner)["device_kind"]

        def read(self: Any) -> Any:
            chip = _seen_from(sys._getframe(1)) if kind.__get__(self) == "cpu" else None
            return answer(chip) if chip else real.__get__(self)

        return owner, name, property(read, real.__set__)

    if owner and "device_kind" in vars(owner):
        yield patch("device_kind", lambda chip: chip.device_kind)
        yield patch("num_cores", lambda chip: chip.cores)


def _cuda_versions() -> Iterator[Patch]:
    """Without the CUDA plugin this is None, and kernels bind it when they are imported."""
    versions = SimpleNamespace(
        cuda_runtime_get_version=lambda: CUDA_VERSION, cudnn_get_version=lambda: CUDNN_VERSION
    )
    for name, module in list(sys.modules.items()):
        asks = name == "jax._src.lib" or name.startswith(_KERNEL_CODE)
        if asks and vars(module).get("cuda_versions", versions) is None:
            yield module, "cuda_versions", versions


def _function(module: str, name: str, answer: Callable[..., Any]) -> Patch:
    """Replace a probe of the GPU by `answer(chip, *args)`."""
    real = private(module, name)

    def probe(*args: Any) -> Any:
        chip = simulated()
        if chip and chip.platform == "gpu":
            return answer(chip, *args)
        with questions.naming_remembered_answers():
            return real(*args)

    return private(module), name, probe


def _get_backend() -> Patch:
    real = private("jax._src.xla_bridge", "get_backend")

    def get_backend(platform: Any = None) -> Any:
        chip = simulated()
        if chip and platform in (None, chip.platform, chip.lowering_platform):
            asked_by_user = _seen_from(sys._getframe(1))
            return real("cpu" if asked_by_user else platform)
        return real(platform)

    vars(get_backend).update(
        {name: getattr(real, name) for name in ("cache_clear", "cache_info") if hasattr(real, name)}
    )
    return private("jax._src.xla_bridge"), "get_backend", get_backend


class _PlatformIndex:
    """Stands in for the primitive behind `lax.platform_dependent`, to pick the chip's branch."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def bind(self, *, platforms: Any) -> Any:
        chip = _seen_from(sys._getframe(1))
        if chip is None:
            return self._real.bind(platforms=platforms)
        for index, names in enumerate(platforms):
            if names is None or chip.lowering_platform in names:
                return index
        raise NotImplementedError(f"platform_dependent has no branch for {chip.lowering_platform}")


def _version(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.split("."))


def cudnn_version() -> Patch:
    return _function(CUDNN_ATTENTION, "check_cudnn_version", lambda chip: CUDNN_VERSION)


def patches() -> Iterator[Patch]:
    """(owner, attribute, replacement). Each replacement is inert in a thread with no chip."""
    client = private("jax._src.lib", "xla_client").Client
    yield _attribute(jax.Device, "platform", lambda chip: chip.platform)
    yield _attribute(jax.Device, "device_kind", lambda chip: chip.device_kind)
    yield _attribute(jax.Device, "memory_stats", lambda chip: partial(_memory_stats, chip))
    yield _platform_attributes()
    yield from _mesh_attributes()
    yield from _cuda_versions()
    yield _attribute(client, "platform", lambda chip: chip.platform)
    yield _attribute(client, "platform_version", lambda chip: f"simulated {chip.lowering_platform}")
    yield _get_backend()
    conditionals = "jax._src.lax.control_flow.conditionals"
    index = _PlatformIndex(private(conditionals, "platform_index_p"))
    yield private(conditionals), "platform_index_p", index
    yield _function(
        CUDNN_ATTENTION,
        "check_compute_capability",
        lambda chip, least: _version(chip.compute_capability) >= _version(least),
    )
    yield _function(
        CUDNN_ATTENTION,
        "is_cuda_compute_capability_equal",
        lambda chip, other: chip.compute_capability == other,
    )
