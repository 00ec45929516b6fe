"""Joins a function, its suite and the executor of its framework."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..backends.devices import require_count
from ..backends.evidence import resolve
from ..backends.machine import attached_platform
from ..checking.checker import Checker
from ..checking.suite import Suite, build
from ..executors.jax.executor import JaxExecutor
from ..registry import Registration
from ..settings import Settings


def suite_for(
    registration: Registration, name: str, function: Callable[..., Any], settings: Settings
) -> Suite:
    return build(registration, name, function, settings, attached_platform)


def checker_for(suite: Suite, settings: Settings, cache_folder: Path | None = None) -> Checker:
    """This starts JAX's backends."""
    evidence = resolve(
        suite.backend, suite.target, settings.require, suite.operator.least_capability
    )
    if settings.devices:
        require_count(settings.devices)
    executor = JaxExecutor(suite.function, evidence, cache_folder, bool(settings.devices))
    return Checker(suite, executor, settings)
