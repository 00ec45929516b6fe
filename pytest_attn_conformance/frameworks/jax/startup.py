"""What must happen before JAX starts. It imports jax only where a vendor's plugin is installed."""

import contextlib
import ctypes
import functools
import glob
import os
import pkgutil
import sys
from importlib import util
from pathlib import Path

DRIVER_FOLDER = Path(sys.prefix) / "cuda-driver"

# Without these, loading libtpu asks the cloud's metadata service what machine this is.
_OFFLINE_LIBTPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # Its lock guards a chip, and would stop parallel workers.
}


def has_cuda_plugin() -> bool:
    return any(module.name.startswith("jax_cuda") for module in pkgutil.iter_modules())


def has_libtpu() -> bool:
    return util.find_spec("libtpu") is not None or "TPU_LIBRARY_PATH" in os.environ


def gpu_exists() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and _gpu_files_exist()


@functools.cache
def _gpu_files_exist() -> bool:
    # Not /dev/nvidiactl: the driver library creates that when root loads it, with or without a GPU.
    return bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/usr/lib/wsl/lib/libcuda.so*"))


def _tpu_exists() -> bool:
    from .private import private

    chips, _ = private("jax._src.hardware_utils", "num_available_tpu_chips_and_device_id")()
    return chips > 0


@functools.cache
def load_cuda_driver() -> bool:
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
    if has_libtpu() and not _tpu_exists():
        os.environ["TPU_SKIP_MDS_QUERY"] = "1"
        for name, value in _OFFLINE_LIBTPU.items():
            os.environ.setdefault(name, value)
    if has_cuda_plugin() and not gpu_exists():
        import jax

        load_cuda_driver()
        # Left to look for a GPU, the plugin fails and takes its compiler with it.
        if not (jax.config.values["jax_platforms"] or _tpu_exists()):
            jax.config.update("jax_platforms", "cpu")
