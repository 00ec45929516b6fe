"""The vendors' compilers, run for a chip that is not attached."""

import contextlib
import ctypes
import functools
import glob
import os
import pkgutil
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .jaxprs import as_function, equations, map_params
from .private import private
from .targets import Target

DRIVER_FOLDER = Path(sys.prefix) / "cuda-driver"
_SET_UP = "see docs/kernel-check.md for the set-up command"
_TPU_TOPOLOGIES = {"tpu-v5e": "v5e", "tpu-v6e": "v6e"}
_TPU_GRIDS = {4: "2x2", 8: "2x4", 16: "4x4"}

# Without these, loading libtpu asks the cloud's metadata service what machine this is.
_OFFLINE_LIBTPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # Its lock guards a chip, and would stop parallel workers.
}

_GPU_FIGURES = {
    "h100": {
        "core_count": 132,
        "fpus_per_core": 128,
        "clock_rate_ghz": 1.98,
        "shared_memory_per_block_optin": 232_448,
        "shared_memory_per_core": 233_472,
        "l2_cache_size": 52_428_800,
        "device_memory_size": 84_942_979_072,
        "memory_bandwidth": 3_352_320_000_000,
    },
    "a100": {
        "core_count": 108,
        "fpus_per_core": 64,
        "clock_rate_ghz": 1.41,
        "shared_memory_per_block_optin": 166_912,
        "shared_memory_per_core": 167_936,
        "l2_cache_size": 41_943_040,
        "device_memory_size": 85_000_000_000,
        "memory_bandwidth": 2_039_000_000_000,
    },
}
_EVERY_GPU = {
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "threads_per_warp": 32,
    "max_blocks_per_multiprocessor": 32,
    "shared_memory_per_block": 49_152,
    "registers_per_core_limit": 65_536,
    "registers_per_block_limit": 65_536,
    "block_dim_limit_x": 2_147_483_647,
    "block_dim_limit_y": 65_535,
    "block_dim_limit_z": 65_535,
}


def _has_cuda_plugin() -> bool:
    return any(module.name.startswith("jax_cuda") for module in pkgutil.iter_modules())


def _has_libtpu() -> bool:
    return util.find_spec("libtpu") is not None or "TPU_LIBRARY_PATH" in os.environ


def gpu_exists() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and _gpu_files_exist()


@functools.cache
def _gpu_files_exist() -> bool:
    # Not /dev/nvidiactl: the driver library creates that when root loads it, with or without a GPU.
    return bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.so*"))


def _tpu_exists() -> bool:
    chips, _ = private("jax._src.hardware_utils", "num_available_tpu_chips_and_device_id")()
    return chips > 0


@functools.cache
def _load_cuda_driver() -> bool:
    bundled = sorted(glob.glob(f"{DRIVER_FOLDER}/**/libcuda.so.1", recursive=True))
    for library in ["libcuda.so.1", *bundled]:
        with contextlib.suppress(OSError):
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            return True
    return False


@functools.cache
def prepare() -> None:
    """What has to happen before JAX starts its backends, which loads any vendor's plugin."""
    # Else JAX takes most of a GPU for each process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if _has_libtpu() and not _tpu_exists():
        os.environ["TPU_SKIP_MDS_QUERY"] = "1"
        for name, value in _OFFLINE_LIBTPU.items():
            os.environ.setdefault(name, value)
    if _has_cuda_plugin() and not gpu_exists():
        _load_cuda_driver()
        # Left to look for a GPU, the plugin fails and takes its compiler with it.
        if not (jax.config.values["jax_platforms"] or _tpu_exists()):
            jax.config.update("jax_platforms", "cpu")


def _installed(distribution: str) -> tuple[int, ...]:
    try:
        parts = metadata.version(distribution).split(".")[:3]
    except metadata.PackageNotFoundError:
        return ()
    return tuple(int(part) for part in parts if part.isdigit())


def _cudnn_version() -> tuple[int, ...]:
    return _installed("nvidia-cudnn-cu13") or _installed("nvidia-cudnn-cu12")


def _gpu_config(chip: Target) -> str:
    figures = {**_EVERY_GPU, **_GPU_FIGURES[chip.name]}
    major, minor = chip.compute_capability.split(".")
    features = "feature_extension: ACCELERATED_FEATURES" if int(major) >= 9 else ""
    cudnn = _cudnn_version()
    return f"""
        gpu_device_info {{
          {" ".join(f"{name}: {value}" for name, value in figures.items())}
          cuda_compute_capability {{ major: {major} minor: {minor} {features} }}
          dnn_version: "{".".join(map(str, cudnn))}"
          driver_version: "13.0.0"
          runtime_version: "13.0.0"
        }}
        platform_name: "CUDA"
        device_description_str: "{chip.device_kind}"
        dnn_version_info {{ major: {cudnn[0]} minor: {cudnn[1]} patch: {cudnn[2]} }}
        runtime_version {{ major: 13 }}
    """


@functools.cache
def _devices(chip: Target, count: int) -> list[Any]:
    prepare()
    jax.devices()  # Loads the plugins.
    if chip.platform == "gpu":
        topology = topologies.get_topology_desc(
            platform="cuda", target_config=_gpu_config(chip), topology=f"1x1x{count}"
        )
    else:
        grid = next((grid for size, grid in _TPU_GRIDS.items() if size >= count), "16x16")
        topology = topologies.get_topology_desc(f"{_TPU_TOPOLOGIES[chip.name]}:{grid}", "tpu")
    return list(topology.devices[:count])


@functools.cache
def why_missing(chip: Target) -> str | None:
    """Why the chip's compiler cannot run here, or None if it can."""
    if chip.platform == "tpu":
        if not _has_libtpu():
            return f"libtpu (the extra compiled-tpu) is not installed; {_SET_UP}"
    elif not _has_cuda_plugin():
        return f"JAX's CUDA plugin (the extra compiled-gpu) is not installed; {_SET_UP}"
    elif jax.__version_info__ < (0, 12, 1):
        return f"compiling cuDNN calls with no device needs jax 0.12.1, not {jax.__version__}"
    elif not (9, 23) <= _cudnn_version() < (9, 27):
        return f"compiling with no device needs cuDNN 9.23 to 9.26; {_SET_UP}"
    elif not _load_cuda_driver():
        return f"libcuda.so.1 is neither on the library path nor under {DRIVER_FOLDER}; {_SET_UP}"
    try:
        _devices(chip, 1)
    except RuntimeError as error:
        return f"its compiler did not start ({error}); try JAX_PLATFORMS=cpu"
    return None


def _meshes(value: Any) -> list[Mesh]:
    if type(value) is tuple:
        return [mesh for item in value for mesh in _meshes(item)]
    mesh = value.mesh if isinstance(value, NamedSharding) else value
    return [mesh] if isinstance(mesh, Mesh) and not mesh.empty else []


def _moved_to(devices: list[Any], value: Any) -> Any:
    """`value`, with each mesh in it laid over `devices`."""
    if not _meshes(value):
        return value
    if isinstance(value, tuple):
        return tuple(_moved_to(devices, item) for item in value)
    if isinstance(value, NamedSharding):
        return NamedSharding(_moved_to(devices, value.mesh), value.spec)
    grid = np.array(devices).reshape(value.axis_sizes)
    return Mesh(grid, value.axis_names, axis_types=value.axis_types)


def compile_for(
    chip: Target, traced: Any, args: tuple[Any, ...], options: dict[str, Any] | None = None
) -> jax.stages.Compiled:
    """Compile a traced function for the chip, sharded over its devices as it is sharded here."""
    leaves = jax.tree.leaves(args)
    shardings = tuple(getattr(x, "sharding", None) for x in leaves)
    params = tuple(value for eqn in equations(traced.jaxpr) for value in eqn.params.values())
    meshes = _meshes(shardings + params)
    devices = _devices(chip, meshes[0].size if meshes else 1)
    mesh = _moved_to(devices, meshes[0]) if meshes else Mesh(np.array(devices), ("chip",))
    elsewhere = NamedSharding(mesh, PartitionSpec())
    specs = [
        jax.ShapeDtypeStruct(
            aval.shape,
            aval.dtype,
            sharding=_moved_to(devices, sharding) if _meshes(sharding) else elsewhere,
            weak_type=aval.weak_type,
        )
        for aval, sharding in zip(traced.jaxpr.in_avals, shardings, strict=True)
    ]
    program = map_params(traced.jaxpr, functools.partial(_moved_to, devices))
    options = dict(options or {})
    if chip.platform == "gpu":
        options["xla_gpu_cudnn_deviceless_compilation_mode"] = "CUDNN_DEVICELESS_COMPILATION_ALWAYS"
    lowered = jax.jit(as_function(program, traced)).lower(
        *jax.tree.unflatten(jax.tree.structure(args), specs)
    )
    return lowered.compile(options)
