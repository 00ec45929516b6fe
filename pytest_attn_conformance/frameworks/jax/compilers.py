"""The vendors' compilers, run for a chip that is not attached."""

import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ...errors import PluginError, own_work
from ...targets import Evidence, Target
from . import startup
from .jaxprs import as_function, equations, map_params

_SET_UP = "see docs/kernel-check.md for the set-up command"
_TPU_GRIDS = {4: "2x2", 8: "2x4", 16: "4x4"}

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
    startup.prepare()
    jax.devices()  # Loads the plugins.
    if chip.platform == "gpu":
        topology = topologies.get_topology_desc(
            platform="cuda", target_config=_gpu_config(chip), topology=f"1x1x{count}"
        )
    else:
        grid = next((grid for size, grid in _TPU_GRIDS.items() if size >= count), "16x16")
        topology = topologies.get_topology_desc(f"{chip.name.removeprefix('tpu-')}:{grid}", "tpu")
    return list(topology.devices[:count])


@functools.cache
def why_missing(chip: Target) -> str | None:
    """Why the chip's compiler cannot run here, or None if it can."""
    if chip.platform == "tpu":
        if not startup.has_libtpu():
            return f"libtpu (the extra compiled-tpu) is not installed; {_SET_UP}"
    elif not startup.has_cuda_plugin():
        return f"JAX's CUDA plugin (the extra compiled-gpu) is not installed; {_SET_UP}"
    elif jax.__version_info__ < (0, 12, 1):
        return f"compiling cuDNN calls with no device needs jax 0.12.1, not {jax.__version__}"
    elif not (9, 23) <= _cudnn_version() < (9, 27):
        return f"compiling with no device needs cuDNN 9.23 to 9.26; {_SET_UP}"
    elif not startup.load_cuda_driver():
        return f"libcuda.so.1 is not on the library path or in {startup.DRIVER_FOLDER}; {_SET_UP}"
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


@own_work()
def _on_its_devices(chip: Target, traced: Any, args: tuple[Any, ...]) -> tuple[Any, Any]:
    """The function and its arguments' shapes, sharded over the chip's devices as they are here."""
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
    return as_function(program, traced), jax.tree.unflatten(jax.tree.structure(args), specs)


def compile_for(
    chip: Target, traced: Any, args: tuple[Any, ...], options: dict[str, Any] | None = None
) -> jax.stages.Compiled:
    function, shapes = _on_its_devices(chip, traced, args)
    options = dict(options or {})
    if chip.platform == "gpu":
        options["xla_gpu_cudnn_deviceless_compilation_mode"] = "CUDNN_DEVICELESS_COMPILATION_ALWAYS"
    return jax.jit(function).lower(*shapes).compile(options)


def temporary_bytes(fn: Callable[..., Any], args: tuple[Any, ...], evidence: Evidence) -> int:
    """The scratch memory of `fn(*args)` on the target, by its compiler's own analysis."""
    # A TPU's compiler moves what fits into on-chip memory, which its analysis does not count.
    options: dict[str, Any] = {"xla_msa_enable": False} if evidence.target.platform == "tpu" else {}
    traced = jax.jit(fn).trace(*args)
    if evidence.level == "device":
        compiled = traced.lower().compile(options)
    else:
        compiled = compile_for(evidence.target, traced, args, options)
    analysis = compiled.memory_analysis()
    if analysis is None:
        raise PluginError(f"the compiler for {evidence.target.label} gives no memory analysis")
    return int(analysis.temp_size_in_bytes)
