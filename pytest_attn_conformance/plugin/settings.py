"""From pytest's flags and ini options to the settings of a run, and back to a command."""

import shlex
from contextlib import suppress
from typing import Any

import pytest

from ..core.settings import Settings, require_number
from ..targets import BACKENDS
from ..testcount.ini import option, paths

DEFAULT_TIMEOUT = 600.0
_REPEATED = (
    *("level", "seed", "framework", "convention", "backend", "target", "require", "devices"),
    "memory_limit",
)


def read(config: pytest.Config) -> Settings:
    values: dict[str, Any] = {}
    for name in ("level", "target", "require", "framework", "convention"):
        if text := option(config, name):
            values[name] = text.strip().lower()
    if text := option(config, "backend").strip():
        values["backend"] = text.lower() if text.lower() in (*BACKENDS, "none") else text
    if groups := option(config, "group"):
        values["groups"] = tuple(" ".join(groups).lower().replace(",", " ").split()) or ("",)
    for name, kind in (("seed", int), ("devices", int), ("memory_limit", float)):
        if text := option(config, name):
            values[name] = _number(name, text, kind)
    for name in ("known_failures", "repro"):
        values[name] = next(iter(paths(config, name)), None)
    return Settings(
        **values,
        input=(config.getoption("attn_input") or "").strip() or None,
        forward_only=option(config, "forward_only"),
        diagnose=not option(config, "no_diagnose"),
        known_failures_update=config.getoption("attn_known_failures_update"),
        ignore_known_failures=config.getoption("runxfail", False),
        report=tuple(paths(config, "report")),
    )


def timeout(config: pytest.Config) -> float:
    return _number("timeout", option(config, "timeout") or DEFAULT_TIMEOUT, float)


def command(
    item: pytest.Item,
    suite: str,
    settings: Settings,
    call: str | None = None,
    failing: str | None = None,
) -> str:
    """What runs this test or its varied `call` again, on the input that fails.

    `suite` is the flag that names it.
    """
    changed = {name: x for name, x in settings.changed().items() if name in _REPEATED}
    changed["input"] = failing or settings.input
    changed |= {n: item.config.getoption(f"attn_{n}") for n in ("known_failures", "folder")}
    flags = [f"--attn-{n.replace('_', '-')}={x}" for n, x in changed.items() if x is not None]
    flags += ["--attn-forward-only"] * settings.forward_only
    flags += ["--runxfail"] * settings.ignore_known_failures
    id = f"{item.nodeid.removesuffix(item.name)}{call}" if call else item.nodeid
    return shlex.join(["pytest", suite, "--attn-only", *flags, id])


def _number(name: str, text: Any, kind: type) -> Any:
    with suppress(ValueError):
        if 0 <= (number := kind(text)) < float("inf"):
            return number
    return require_number(f"--attn-{name.replace('_', '-')}", str(text), kind)
