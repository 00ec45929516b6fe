"""Devices for sharded cases, out of sight of the host's own tests."""

import functools
from typing import Any

import jax

from ..errors import Unsupported
from .machine import attached_platform
from .private import private
from .simulation.state import simulated


@functools.cache
def _virtual_devices(count: int) -> tuple[Any, ...]:
    # A client that is not in JAX's registry, so `jax.devices()` does not change.
    make_client = private("jax._src.lib", "xla_client").make_cpu_client
    return tuple(make_client(num_devices=count).devices())


def sharding_devices(n: int) -> list[Any]:
    """`n` devices for a Mesh: the attached accelerators, or virtual ones when the CPU runs."""
    platform = attached_platform()
    if platform == "cpu" or simulated() is not None:
        return list(_virtual_devices(n))
    devices = jax.local_devices()
    if len(devices) < n:
        raise Unsupported(f"needs {n} {platform.upper()}s, and this machine has {len(devices)}")
    return devices[:n]
