"""Shares a machine's GPUs out among xdist's workers, before any framework has started."""

import os
import subprocess
from contextlib import suppress

from ..frameworks.jax.startup import gpu_exists


def share_gpus() -> None:
    """Each worker still sees them all, in an order that starts at its own."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw")
    if worker.isdigit() and gpu_exists() and len(gpus := _visible()) > 1:
        first = int(worker) % len(gpus)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first:] + gpus[:first])


def _visible() -> list[str]:
    if chosen := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return chosen.split(",")
    # A container may have the device files of GPUs that it cannot open.
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=60)
        count = sum(line.startswith("GPU ") for line in listed.splitlines())
        return list(map(str, range(count)))
    return []
