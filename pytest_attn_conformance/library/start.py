"""Joins a function, its operator, its convention and its framework."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from .. import registry
from ..core import decorating
from ..core.checker import Checker
from ..core.framework import Framework, Request
from ..core.insight import Insight
from ..core.operator import Operator
from ..core.settings import Settings
from ..core.suite import Implementation, Suite, build
from ..core.verdict import Verdict
from ..core.vetting import vet
from ..errors import SetupError, Unfit
from ..frameworks.jax import startup
from ..registry import DEFAULT_OPERATOR
from . import recognised_text, recognition
from .adapting import Adapter
from .inherited import Inherited
from .loading import is_built_in
from .received import Received

_OTHER = 'If the function takes other arrays, declare framework="jax", "torch" or "numpy".'


def operator_named(name: str) -> Operator:
    operator = registry.load("operator", name)
    if not (isinstance(operator, Operator) and operator.name == name):
        target = registry.installed("operator")[name]
        raise SetupError(f"{target} has to be an Operator whose contract has the name {name!r}")
    return operator


def suite_for(
    operator: Operator, name: str, function: Callable[..., Any], settings: Settings
) -> Suite:
    """If the default operator is asked for, the function may turn out to be another's."""
    built_in, may_differ = is_built_in(operator.name, name), operator.name == DEFAULT_OPERATOR
    if may_differ and (declared := decorating.find(function)):
        operator = declared.operator  # It need not be installed.
    if not registry.is_ours("operator", operator.name):  # Ours are vetted by their tests.
        vet(operator)
    fields = _declared(operator, function, Settings() if built_in else settings)
    found = recognition.recognise(function, name, operator.name, fields, built_in)
    if found.form.operator != operator.name:
        if operator.name != DEFAULT_OPERATOR:
            raise SetupError(
                f"its signature is one of {found.form.operator}, not of {operator.name}"
            )
        operator = operator_named(found.form.operator)
    adapter = Adapter(found, operator.contract)
    framework = _framework(found.callee.framework, is_named="framework" in fields)
    implementation = Implementation(
        name,
        function,
        operator,
        framework,
        operator.declaring(adapter.fields),
        built_in,
        adapter,
        "" if built_in else recognised_text.in_words(found, framework.arrays),
        adapter.names,
        tuple(recognised_text.unchecked(found)),
    )
    try:
        suite = build(implementation, settings)
    except Unfit as error:
        raise SetupError(f"{error}{recognised_text.other_readings(found)}") from None
    recognition.require_one_layout(found)
    return suite


def checker_for(suite: Suite, settings: Settings) -> Checker:
    """This starts the framework's devices."""
    adapt, original = suite.implementation.adapt, suite.implementation.original
    request = Request(suite.function, suite.operator, suite.backend, suite.target, settings)
    executor = suite.framework.start(replace(request, wrapping=lambda wrap: adapt(wrap(original))))
    if settings.require == "device" and executor.evidence.computed_on == "cpu":
        raise SetupError(
            "device evidence is required, which means an accelerator, but the function would run "
            f"on the {executor.evidence.description}"
        )
    other_call = cache(partial(_other_call, suite, settings))
    insight = Insight(other_call, Received(suite, settings), Inherited(suite, executor.evidence))
    return Checker(suite, executor, settings, insight)


def _declared(operator: Operator, function: Callable[..., Any], flags: Settings) -> dict[str, Any]:
    fields = {"framework": flags.framework, "convention": flags.convention}
    fields |= {name: x for name, x in operator.declared_on(function).items() if x is not None}
    return {name: x for name, x in fields.items() if x is not None}


def _framework(name: str, is_named: bool = True) -> Framework:
    startup.prepare()
    try:
        framework = registry.load("framework", name)
    except SetupError as error:
        missing = not is_named and isinstance(error.__cause__, ModuleNotFoundError)
        raise SetupError(str(error) + f"\n{_OTHER}" * missing) from None
    if not isinstance(framework, Framework):
        raise SetupError(f"the entry point of the framework {name} has to name a Framework")
    return framework


def _other_call(suite: Suite, settings: Settings) -> str | None:
    """A hint, if even the plainest call fails as it is made, but not if it is made otherwise."""
    if suite.implementation.built_in or _returns(suite, settings, str(suite.declaration.framework)):
        return None
    return _other_arrays(suite, settings) or _other_layout(suite, settings)


def _other_arrays(suite: Suite, settings: Settings) -> str | None:
    # A function that takes NumPy arrays may well take JAX's, but not the other way round.
    names = sorted(registry.installed("framework"), key=lambda n: n == registry.DEFAULT_FRAMEWORK)
    others = [n for n in names if n != suite.declaration.framework and n in sys.modules]
    if (fitting := next(filter(partial(_returns, suite, settings), others), None)) is None:
        return None
    declared = getattr(decorating.find(suite.implementation.original), "fields", ())
    flag = "" if "framework" in declared else f", or pass --attn-framework={fitting}"
    return (
        f"it was given {suite.framework.arrays}, but it runs on {_framework(fitting).arrays}. "
        f'Declare framework="{fitting}"{flag}'
    )


def _other_layout(suite: Suite, settings: Settings) -> str | None:
    implementation, operator = suite.implementation, suite.operator
    other = {"BTNH": "BNTH", "BNTH": "BTNH"}.get(getattr(suite.declaration, "layout", ""))
    if other is None:
        return None
    fields = {**operator.declared_on(implementation.original), "layout": other}
    function = decorating.attach(implementation.original, decorating.Declared(operator, fields))
    with suppress(Exception):
        if _plainest(partial(suite_for, operator, implementation.name, function), settings).passed:
            return f'it takes a query [{",".join(other)}]. Declare layout="{other}"'
    return None


def _returns(suite: Suite, settings: Settings, framework: str) -> bool:
    implementation = suite.implementation
    with suppress(Exception):
        declared = replace(implementation.declaration, framework=framework, gradients=False)
        there = replace(implementation, framework=_framework(framework), declaration=declared)
        return _plainest(partial(build, there), settings).ratio is not None
    return False


def _plainest(suite_with: Callable[[Settings], Suite], settings: Settings) -> Verdict:
    plain = replace(settings, level="smoke", backend="none", require=None, devices=0)
    suite = suite_with(plain)
    return checker_for(suite, plain).verdict(suite.plan.cases[0], explain=False)
