"""The options of a run, from flags and ini values, checked before anything is imported."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

import pytest

from ..errors import SetupError, unknown
from ..planning.axes import GROUPS, LEVELS
from ..registry import FRAMEWORKS
from ..targets import BACKENDS, REQUIREMENTS, find_target, require_backend


@dataclass(frozen=True)
class Settings:
    level: str = "standard"
    seed: int = 0
    groups: tuple[str, ...] = GROUPS
    backend: str | None = None
    target: str | None = None
    require: str | None = None
    diagnose: bool = True
    cache: bool = True
    timeout: float = 600.0
    memory_limit: float = 4.0
    known_failures: Path | None = None
    ignore_known_failures: bool = False
    updating: bool = False
    """Whether the run rewrites the known failures."""
    repro: Path | None = None
    input: str | None = None
    forward_only: bool = False
    devices: int = 0
    """How many CPU devices JAX is to start with. 0 leaves that alone."""
    framework: str | None = None
    """Of the functions that declare none."""

    def __post_init__(self) -> None:
        checks: tuple[tuple[str, Iterable[str | None], Iterable[str]], ...] = (
            ("level", [self.level], LEVELS),
            ("group", self.groups, GROUPS),
            ("evidence level", [self.require], REQUIREMENTS),
            ("framework", [self.framework], FRAMEWORKS),
        )
        for what, names, known in checks:
            for name in names:
                if name is not None and name not in known:
                    raise unknown(what, name, known)
        require_backend(self.backend)
        if self.devices % 4:
            raise SetupError(f"--attn-devices takes a multiple of 4, not {self.devices}")
        if self.target is not None:
            find_target(self.target)

    @classmethod
    def of(cls, config: pytest.Config) -> "Settings":
        values: dict[str, Any] = {}
        for name in ("level", "target", "require", "framework"):
            if text := option(config, name):
                values[name] = text.strip().lower()
        if text := option(config, "backend").strip():
            values["backend"] = text.lower() if text.lower() in (*BACKENDS, "none") else text
        if groups := option(config, "group"):
            values["groups"] = tuple(" ".join(groups).lower().replace(",", " ").split()) or ("",)
        for name, kind in (
            ("seed", int),
            ("devices", int),
            ("timeout", float),
            ("memory_limit", float),
        ):
            if text := option(config, name):
                values[name] = _number(name, text, kind)
        for name in ("known_failures", "repro"):
            values[name] = next(iter(paths(config, name)), None)
        for name in ("diagnose", "cache"):
            values[name] = not option(config, f"no_{name}")
        values["forward_only"] = option(config, "forward_only")
        values["input"] = (config.getoption("attn_input", None) or "").strip() or None
        values["updating"] = config.getoption("attn_known_failures_update", False)
        return cls(**values, ignore_known_failures=config.getoption("runxfail", False))


def option(config: pytest.Config, name: str, flags: Any = None) -> Any:
    """The flag `--attn-NAME` if it is given, else the ini option `attn_NAME`.

    `flags` stands in for `config.option` before pytest has filled that.
    """
    try:
        return getattr(flags or config.option, f"attn_{name}") or config.getini(f"attn_{name}")
    except (TypeError, ValueError) as error:
        quote = "; put it in quotes" if "expects a string" in str(error) else ""
        raise SetupError(f"the ini option attn_{name}: {error}{quote}") from None


def paths(config: pytest.Config, name: str, flags: Any = None) -> list[Path]:
    """A flag's path starts from the working directory, an ini option's from the ini file."""
    given = option(config, name, flags)
    base = config.invocation_params.dir
    if not getattr(flags or config.option, f"attn_{name}"):
        base = config.inipath.parent if config.inipath else config.rootpath
    texts = given if isinstance(given, list) else [given]
    return [base / Path(text).expanduser() for text in texts if text]


def _number(name: str, text: str, kind: type) -> Any:
    try:
        number = kind(text)
    except ValueError:
        number = -1
    if number < 0 or (kind is float and not isfinite(number)):
        wanted = "a whole number" if kind is int else "a number"
        raise SetupError(f"--attn-{name.replace('_', '-')} takes {wanted}, 0 or more, not {text!r}")
    return number
