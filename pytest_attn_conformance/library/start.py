"""Joins a function, its operator, its convention and its framework."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .. import registry
from ..core.checker import Checker
from ..core.framework import Framework, Request
from ..core.operator import Operator
from ..core.settings import Settings
from ..core.suite import Implementation, Suite, build
from ..core.vetting import vet
from ..errors import SetupError
from ..frameworks.jax import startup
from .loading import is_built_in

_NOT_JAX = 'If the function takes other arrays, declare framework="torch" or framework="numpy".'


def operator_named(name: str) -> Operator:
    operator = registry.load("operator", name)
    if not (isinstance(operator, Operator) and operator.name == name):
        target = registry.installed("operator")[name]
        raise SetupError(f"{target} has to be an Operator whose contract has the name {name!r}")
    return operator


def suite_for(
    operator: Operator, name: str, function: Callable[..., Any], settings: Settings
) -> Suite:
    if not registry.is_ours("operator", operator.name):  # Ours are vetted by their tests.
        vet(operator)
    built_in, fields = is_built_in(operator.name, name), operator.declared_on(function)
    flags = Settings() if built_in else settings
    if flags.framework and not fields.get("framework"):
        fields["framework"] = flags.framework
    if convention := fields.get("convention") or flags.convention:
        function = registry.load("convention", convention)(function)
        fields = _together(operator.declared_on(function), fields) | {"convention": convention}
    framework, declaration = _framework(fields.get("framework")), operator.declaring(fields)
    return build(
        Implementation(name, function, operator, framework, declaration, built_in), settings
    )


def checker_for(suite: Suite, settings: Settings) -> Checker:
    """This starts the framework's devices."""
    executor = suite.framework.start(
        Request(suite.function, suite.operator, suite.backend, suite.target, settings)
    )
    if settings.require == "device" and executor.evidence.computed_on == "cpu":
        raise SetupError(
            "device evidence is required, which means an accelerator, but the function would run "
            f"on the {executor.evidence.description}"
        )
    return Checker(suite, executor, settings, partial(_other_arrays, suite, settings))


def _together(conventions: Mapping[str, Any], users: Mapping[str, Any]) -> dict[str, Any]:
    """A declaration adds to a convention's names and limits, and wins everywhere else."""
    fields = {**conventions, **users}
    fields["keywords"] = {**conventions.get("keywords", {}), **users.get("keywords", {})}
    fields["unsupported"] = (*conventions.get("unsupported", ()), *users.get("unsupported", ()))
    return fields


def _framework(name: str | None) -> Framework:
    startup.prepare()
    try:
        framework = registry.load("framework", name or registry.DEFAULT_FRAMEWORK)
    except SetupError as error:
        missing = name is None and isinstance(error.__cause__, ModuleNotFoundError)
        raise SetupError(str(error) + f"\n{_NOT_JAX}" * missing) from None
    if not isinstance(framework, Framework):
        raise SetupError(f"the entry point of the framework {name} has to name a Framework")
    return framework


def _other_arrays(suite: Suite, settings: Settings) -> str | None:
    """A hint, if the plainest call fails in the declared framework and returns in a loaded one."""
    implementation, declared = suite.implementation, suite.implementation.declaration

    def returns(name: str) -> bool:
        with suppress(Exception):
            declaration = replace(declared, framework=name, gradients=False)
            plain = replace(settings, level="smoke", backend="none", require=None, devices=0)
            there = replace(implementation, framework=_framework(name), declaration=declaration)
            other = build(there, plain)
            verdict = checker_for(other, plain).verdict(other.plan.cases[0], explain=False)
            return verdict.ratio is not None
        return False

    own = declared.framework or registry.DEFAULT_FRAMEWORK
    # A function that takes NumPy arrays may well take JAX's, but not the other way round.
    names = sorted(registry.installed("framework"), key=lambda n: n == registry.DEFAULT_FRAMEWORK)
    others = [name for name in names if name != own and name in sys.modules]
    if implementation.built_in or returns(own):
        return None
    if (fitting := next(filter(returns, others), None)) is None:
        return None
    return (
        f"it was given {suite.framework.arrays}, but it runs on {_framework(fitting).arrays}. "
        f'Declare framework="{fitting}"'
        + f", or pass --attn-framework={fitting}"
        * (own == registry.DEFAULT_FRAMEWORK)
    )
