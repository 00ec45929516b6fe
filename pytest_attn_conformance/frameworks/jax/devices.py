"""Devices for sharded cases, out of sight of the host's own tests."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

from ...errors import NotModelled, SetupError
from .machine import attached_platform
from .private import private
from .simulation.state import simulated


@functools.cache
def _virtual_devices(count: int) -> tuple[Any, ...]:
    # A client that is not in JAX's registry, so `jax.devices()` does not change.
    make_client = private("jax._src.lib", "xla_client").make_cpu_client
    return tuple(make_client(num_devices=count).devices())


def require_count(count: int) -> None:
    if (there := jax.local_device_count("cpu")) != count:
        raise SetupError(
            f"--attn-devices={count} had no effect, and JAX has {there}: a plugin imported jax "
            "before the option was read, or your code sets jax_num_cpu_devices itself"
        )


def sharding_devices(n: int, all_of_them: bool = False) -> list[Any]:
    """`n` devices for a Mesh: the attached accelerators, or virtual ones when the CPU runs.

    With `all_of_them`, every device that JAX has, as in a mesh that was built on import.
    """
    platform = "cpu" if simulated() else attached_platform()
    if platform == "cpu" and not all_of_them:
        return list(_virtual_devices(n))
    devices = jax.local_devices(backend="cpu" if simulated() else None)
    if len(devices) < n:
        raise NotModelled(f"needs {n} {platform.upper()}s, and this machine has {len(devices)}")
    return devices[: len(devices) // n * n if all_of_them else n]


@contextmanager
def showing(devices: Sequence[Any]) -> Iterator[None]:
    """Inside, `jax.devices()` gives these, so a function's own mesh lies where its inputs do."""
    client = private("jax._src.lib", "xla_client").Client
    answers: dict[str, Any] = dict.fromkeys(("devices", "local_devices"), lambda: list(devices))
    answers |= dict.fromkeys(("device_count", "local_device_count"), lambda: len(devices))

    def replacement(name: str, real: Any) -> Any:
        return lambda self: answers[name]() if self.platform == devices[0].platform else real(self)

    forget = getattr(jax.local_devices, "cache_clear", lambda: None)
    with ExitStack() as stack:
        stack.callback(forget)
        for name in answers:
            stack.callback(setattr, client, name, real := vars(client)[name])
            setattr(client, name, replacement(name, real))
        forget()
        with jax.default_device(devices[0]):  # What was traced for other devices is not reused.
            yield
