"""Compiled programs on disk, apart from JAX's own cache so that the host's is never touched.

The implementation is traced and lowered on every run and the key is the lowered program with its
constants, so a changed implementation cannot meet an old executable.
"""

import contextlib
import hashlib
import os
import platform
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from ...files import write_atomically
from .inspection import hlo
from .machine import cudnn_version
from .transforms import compiler_options

LIMIT_BYTES = 512 * 2**20

# These run Python code that the program's text only points to, or leave data out of the text.
_NOT_IN_THE_TEXT = ("callback", "CustomSPMDPartitioning", "__elided__")


def entry(
    folder: Path | None, lowered: jax.stages.Lowered, text: str, signature: str
) -> Path | None:
    """Where this program is kept, or None if it must be compiled afresh."""
    if folder is None or any(mark in text for mark in _NOT_IN_THE_TEXT):
        return None
    # An executable that came from JAX's own cache would be stored without its code.
    if all(
        map(jax.config.values.get, ("jax_compilation_cache_dir", "jax_enable_compilation_cache"))
    ):
        return None
    try:
        # A stored executable carries these with it.
        constants = [np.asarray(x).tobytes() for x in hlo.hoisted_constants(lowered, text)]
    except (AttributeError, TypeError):
        return None
    more = (signature, *(hashlib.sha256(x).hexdigest() for x in constants))
    settings = {k: v for k, v in jax.config.values.items() if isinstance(v, str | int | float)}
    settings |= compiler_options("cpu", text)
    key = (_machine(), os.environ.get("XLA_FLAGS"), sorted(settings.items()), more, text)
    return folder / hashlib.sha256(repr(key).encode()).hexdigest()


def compiled(
    lowered: jax.stages.Lowered, text: str, path: Path | None, devices: Sequence[Any]
) -> Any:
    """The executable. Any fault of the cache costs a compile and nothing more."""
    options = compiler_options(devices[0].platform, text)
    if path is None:
        return lowered.compile(options)
    with contextlib.suppress(Exception):
        stored = path.read_bytes()
        if hashlib.sha256(path.name.encode() + stored[32:]).digest() == stored[:32]:
            path.touch()
            return serialize_executable.deserialize_and_load(
                stored[32:], lowered.in_tree, lowered.out_tree, devices[0].client, devices
            )
    executable = lowered.compile(options)
    with contextlib.suppress(Exception):
        payload = serialize_executable.serialize(executable)[0]
        write_atomically(path, hashlib.sha256(path.name.encode() + payload).digest() + payload)
    return executable


def prune(folder: Path) -> None:
    """Drop the least recently used programs past the size limit."""
    with contextlib.suppress(OSError):
        total = 0
        for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > LIMIT_BYTES:
                path.unlink()


@cache
def _machine() -> tuple[str, ...]:
    """CI restores caches onto other hardware, where foreign instructions would crash."""
    processor = platform.node()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith(("flags", "Features")))
    device = jax.devices()[0]
    versions = (jax.__version__, jaxlib.__version__, sys.version, device.client.platform_version)
    return (*versions, platform.machine(), processor, device.device_kind, cudnn_version())
