"""The settings of a run. Each is a keyword of `check`, and a flag of the plugin."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from math import isfinite
from pathlib import Path
from typing import Any

from ..errors import SetupError, require_among, unknown
from ..planning.axes import GROUPS, LEVELS
from ..registry import installed
from ..targets import REQUIREMENTS, find_target, require_backend


@dataclass(frozen=True)
class Settings:
    level: str = "standard"
    seed: int = 0
    groups: tuple[str, ...] = GROUPS
    backend: str | None = None
    target: str | None = None
    require: str | None = None
    framework: str | None = None
    """Of the functions that declare none."""
    convention: str | None = None
    """The same."""
    input: str | None = None
    forward_only: bool = False
    diagnose: bool = True
    devices: int = 0
    """How many CPU devices the framework is to start with. 0 leaves that alone."""
    memory_limit: float = 4.0
    known_failures: Path | None = None
    known_failures_update: bool = False
    ignore_known_failures: bool = False
    report: tuple[Path, ...] = ()
    repro: Path | None = None
    cache: Path | None = None
    """The folder for compiled programs."""

    def __post_init__(self) -> None:
        if not isinstance(self.groups, list | tuple):
            raise SetupError(f"groups takes a list such as ['core'], not {self.groups!r}")
        require_among("level", [str(self.level)], LEVELS)
        require_among("group", self.groups, GROUPS)
        for what, name, known in (
            ("evidence level", self.require, REQUIREMENTS),
            ("framework", self.framework, installed("framework")),
            ("convention", self.convention, installed("convention")),
        ):
            if name is not None:
                require_among(what, [name], known)
        require_backend(self.backend)
        if self.target is not None:
            find_target(self.target)
        for name, kind in (("seed", int), ("devices", int), ("memory_limit", float)):
            require_number(name, getattr(self, name), kind)
        for name in (field.name for field in fields(self) if field.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise SetupError(f"{name} takes True or False, not {getattr(self, name)!r}")
        if not isinstance(self.input, str | None):
            raise SetupError(f"input takes a name such as 'ordinary', not {self.input!r}")
        if self.devices % 4:
            raise SetupError(f"the number of devices has to be a multiple of 4, not {self.devices}")

        reports = self.report if isinstance(self.report, list | tuple) else [self.report]
        paths = dict.fromkeys(_path("report", path) for path in reports if path is not None)
        object.__setattr__(self, "report", tuple(paths))
        for name in ("known_failures", "repro", "cache"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _path(name, getattr(self, name)))

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Settings":
        names = [field.name for field in fields(cls)]
        for name in (name for name in keywords if name not in names):
            raise SetupError(f"{unknown('setting', name, names)} Declarations go in a decorator.")
        return cls(**keywords)

    def changed(self) -> dict[str, object]:
        """Those that are not at their default, with paths as text."""
        found = {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if getattr(self, f.name) != f.default
        }
        return {name: str(x) if isinstance(x, Path) else x for name, x in found.items()}


def require_number(name: str, value: object, kind: type) -> None:
    fits = type(value) is int or (kind is float and isinstance(value, float) and isfinite(value))
    if not fits or value < 0:  # type: ignore[operator]
        wanted = "a whole number" if kind is int else "a number"
        raise SetupError(f"{name} takes {wanted}, 0 or more, not {value!r}")


def _path(name: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise SetupError(f"{name} takes a path, not {given!r}")
    return Path(given).expanduser().absolute()
