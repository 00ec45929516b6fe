"""Joins a function, its suite and the executor of its framework."""

import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.checker import Checker
from ..core.framework import Request
from ..core.settings import Settings
from ..core.suite import Suite, build, is_built_in, operator_of
from ..errors import SetupError
from ..frames import describe
from ..registry import FRAMEWORKS, Registration

_NOT_JAX = 'If the function takes other arrays, declare framework="torch" or framework="numpy".'


def suite_for(
    registration: Registration, name: str, function: Callable[..., Any], settings: Settings
) -> Suite:
    declaration = operator_of(registration).declaration
    framework = declaration.of(function).framework
    if settings.framework and not (framework or is_built_in(registration, name)):
        framework = settings.framework
        function = declaration.decorator(function, {"framework": framework})
    return build(registration, name, function, settings, _module(framework).FRAMEWORK)


def checker_for(suite: Suite, settings: Settings, cache_folder: Path | None = None) -> Checker:
    """This starts the framework's devices."""
    request = Request(
        suite.function, suite.operator, suite.backend, suite.target, settings, cache_folder
    )
    executor = _module(suite.declaration.framework).start(request)
    if settings.require == "device" and executor.evidence.computed_on == "cpu":
        raise SetupError(
            "device evidence is required, which means an accelerator, but the function would run "
            f"on the {executor.evidence.description}"
        )
    return Checker(suite, executor, settings, partial(_fitting_framework, suite, settings))


def _module(framework: str | None) -> ModuleType:
    name = framework or "jax"
    try:
        importlib.import_module(name)
    except Exception as error:  # As when jaxlib does not fit jax.
        remedy = f"\n{_NOT_JAX}" * (framework is None and isinstance(error, ModuleNotFoundError))
        raise SetupError(f"importing {name} failed: {describe(error)}{remedy}") from None
    return importlib.import_module(FRAMEWORKS[name])


def _fitting_framework(suite: Suite, settings: Settings) -> str | None:
    """The loaded framework in which the plainest call returns, if in the declared one it fails."""

    def returns(name: str) -> bool:
        with suppress(Exception):
            declared = {"framework": name, "gradients": False}
            function = type(suite.declaration).decorator(suite.function, declared)
            plain = replace(settings, level="smoke", backend="none", require=None, devices=0)
            other = suite_for(suite.registration, suite.label, function, plain)
            verdict = checker_for(other, plain).verdict(other.plan.cases[0], explain=False)
            return verdict.ratio is not None
        return False

    own = suite.declaration.framework or "jax"
    # A function that takes NumPy arrays may well take JAX's, but not the other way round.
    others = [name for name in reversed(FRAMEWORKS) if name != own and name in sys.modules]
    return None if suite.built_in or returns(own) else next(filter(returns, others), None)
