"""Where PyTorch runs a function, and whether a promised kernel exists there."""

from collections.abc import Iterator

import torch

from ...errors import SetupError, unknown
from ...targets import (
    FUSED,
    TARGETS,
    Evidence,
    Platform,
    Target,
    cudnn_release,
    find_target,
    kernel_label,
)
from ..jax.startup import gpu_exists

PLATFORMS = {
    **dict.fromkeys((FUSED, "triton", "flash"), ("cpu", "gpu")),
    **{"efficient": ("gpu",), "cudnn": ("gpu",), "onednn": ("cpu",)},
}
"""On which each backend has kernels."""
NO_GPU = "PyTorch's choice of a kernel on CUDA cannot be asked without a GPU"


def attached_platform() -> Platform:
    return "gpu" if torch.cuda.is_available() else "cpu"


def require_backend(backend: object, operator: str | None = None) -> None:
    """With no operator, it is for a whole model."""
    if backend == "triton" and operator is None:
        raise SetupError(
            "in a whole model, an attention kernel in Triton cannot be told from any other. "
            'Declare backend="triton" for the function that launches it, and run its suite'
        )
    lacking = {"lstm": ("flash", "efficient"), None: ("triton",)}.get(operator, ("onednn",))
    if backend not in (choices := [name for name in PLATFORMS if name not in lacking]):
        raise SetupError(f"for a PyTorch function: {unknown('backend', backend, choices)}")


def description(platform: str) -> str:
    if platform == "cpu":
        return f"CPU, torch {torch.__version__}" + "".join(_unused())
    number = torch.backends.cudnn.version()
    cudnn = f"cuDNN {cudnn_release(number)}, " if number else ""
    return f"{torch.cuda.get_device_name()}, {cudnn}torch {torch.__version__}"


def _unused() -> Iterator[str]:
    """The accelerators beside a run on the CPU."""
    for name, there in (
        ("the GPU", gpu_exists() or torch.cuda.is_available()),
        ("MPS", torch.backends.mps.is_available()),
        ("the XPU", torch.xpu.is_available()),
    ):
        yield from [f" ({name} is not used)"] * there


def resolve(
    backend: str | None, target: str | None, require: str | None, operator: str
) -> Evidence:
    """The attached GPU, unless the target or the backend is the CPU's."""
    platforms = ("cpu", "gpu") if backend is None else PLATFORMS.get(backend, ())
    if backend is not None:
        require_backend(backend, operator)
    wanted = find_target(target).platform if target else None
    if wanted not in (None, *platforms):
        what = f"{kernel_label(backend)} kernels" if backend else "functions"
        raise SetupError(f"PyTorch's {what} do not run on the target {target!r}")
    if attached_platform() == "gpu" and "gpu" in platforms and wanted != "cpu":
        name = torch.cuda.get_device_name()
        return Evidence("device", backend, Target("gpu", "gpu", name, name), description("gpu"))
    if "cpu" in platforms and wanted != "gpu":
        return Evidence("device", backend, TARGETS["cpu"], description("cpu"))
    why = "this build of PyTorch cannot use the GPU" if gpu_exists() else "no GPU is attached"
    if require in ("compiled", "device"):
        raise SetupError(f"{require} evidence is required, but {why}.")
    text = f"{description('cpu')}, in place of a GPU"
    unchecked = NO_GPU * (backend not in (None, "triton"))
    return Evidence("simulated", backend, TARGETS[target or "h100"], text, unchecked)
