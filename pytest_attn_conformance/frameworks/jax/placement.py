"""Where a function is traced and run: on which chip, and on which of its devices."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from ...core.workload import Workload
from ...targets import Evidence
from . import transforms
from .devices import sharding_devices, showing
from .evidence import active
from .isolation import isolated, restoring_config


@dataclass(frozen=True)
class Placement:
    evidence: Evidence
    all_devices: bool = False
    """Whether a sharded case spans every device of JAX's, and not only those that it needs."""

    @contextmanager
    def entered(self, workload: Workload | None = None) -> Iterator[None]:
        """The function is only ever traced or run inside this."""
        with restoring_config(), isolated(), active(self.evidence):
            devices = self.devices(workload) if workload else None
            with showing(devices) if devices else nullcontext():
                yield

    def devices(self, workload: Workload) -> list[Any] | None:
        parts = workload.transformation.parts
        return sharding_devices(parts, self.all_devices) if parts > 1 else None

    def arguments(self, workload: Workload) -> tuple[Any, ...]:
        transform, devices = workload.transformation, self.devices(workload)
        groups = (workload.arrays, workload.cotangents)
        return tuple(transforms.place(arrays, transform, devices) for arrays in groups)
