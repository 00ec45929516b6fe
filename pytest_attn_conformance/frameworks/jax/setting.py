"""Where a function is traced and run: on which chip, and on which of its devices."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from ...core.workload import SHARDINGS, Workload
from ...targets import Evidence
from . import transforms
from .devices import sharding_devices, showing
from .evidence import active
from .isolation import isolated, restoring_config


@dataclass(frozen=True)
class Setting:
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
        if workload.transform not in SHARDINGS:
            return None
        return sharding_devices(SHARDINGS[workload.transform][1], self.all_devices)

    def arguments(self, workload: Workload) -> tuple[Any, ...]:
        spec, devices = workload.transform_spec, self.devices(workload)
        groups = (workload.arrays, workload.cotangents)
        return tuple(transforms.place(arrays, spec, devices) for arrays in groups)
