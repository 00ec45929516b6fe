"""One function's suite, ready to run. `check`, the plugin and absltest all go through this."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import registry
from ..core import outcome
from ..core.checker import Checker
from ..core.known import failures_file
from ..core.known.entry import KnownFailure
from ..core.record import CaseResult, SuiteInfo
from ..core.settings import Settings
from ..core.suite import Suite, ever_planned
from ..errors import SetupError
from ..planning.axes import INPUT, Case
from ..planning.ids import is_id, name_in
from . import loading, repro
from .outputs import Finished
from .start import checker_for, operator_named, suite_for

Again = Callable[[str | None, str | None], str | None]
"""Words how to repeat a failure, given the id of a varied call if one fails, and the input."""


@dataclass
class Runner:
    suite: Suite
    settings: Settings
    known: Sequence[KnownFailure]
    """The user's entries for this suite."""
    spec: str | None
    """How a script can import the function, if there can be a script."""
    folders: Sequence[Path]
    tests: list[str] = field(default_factory=list)
    """The ids that its cases run under, where fixtures add their parameters."""
    error: BaseException | None = None
    """What the function raised, if the last case failed for that."""

    @classmethod
    def of(
        cls,
        implementation: str | Callable[..., Any],
        operator: str | None,
        settings: Settings,
        folders: Sequence[Path] = (),
        name: str | None = None,
    ) -> "Runner":
        """`implementation` is a function, or a SPEC that is looked for in `folders`."""
        folders = folders or [Path.cwd()]
        operator = operator or registry.DEFAULT_OPERATOR
        if settings.devices:
            os.environ["JAX_NUM_CPU_DEVICES"] = str(settings.devices)
        spec: str | None
        if isinstance(implementation, str):
            function = loading.load(operator, implementation, folders)
            name, spec = name or implementation, implementation
        else:
            function = implementation
            name, spec = _name_of(function, settings), loading.spec_of(function)
        suite = suite_for(operator_named(operator), name, function, settings)
        known = failures_file.for_suite(failures_file.of_run(settings), suite.label, suite.words)
        parts = {kind: getattr(suite.declaration, kind) for kind in ("framework", "convention")}
        spec = spec if all(registry.is_ours(*part) for part in parts.items() if part[1]) else None
        if settings.repro and not spec:
            raise SetupError(
                "a standalone script needs a function of a built-in framework and convention, and "
                "one that it can import, such as 'file.py:attr'"
            )
        return cls(suite, settings, known, spec, folders)

    @cached_property
    def checker(self) -> Checker:
        """The first use starts the framework's devices."""
        return checker_for(self.suite, self.settings)

    @cached_property
    def info(self) -> SuiteInfo:
        return outcome.suite_info(self.checker, self.known, self.tests)

    @cached_property
    def retired(self) -> list[str]:
        """For an update to drop: the listed cases that no plan holds any longer."""
        if not self.settings.known_failures_update:
            return []
        listed = [entry.case for entry in self.known if entry.case and entry.always]
        words = {word.lower() for word in self.suite.words}
        # Any other word may be a fixture's parameter, or a slip that its author should see.
        spelt = {id for id in listed if words.issuperset(name_in(id).split("+"))}
        names = {name_in(case.id) for case in self.suite.plan.cases}
        unplanned = [id for id in spelt if name_in(id) not in names]
        if not unplanned:
            return []
        anywhere = ever_planned(self.suite.implementation)
        return sorted(id for id in unplanned if name_in(id) not in anywhere)

    def include(self, cases: Iterable[Case]) -> None:
        """Add cases that were named by their ids. Call it before the first case runs."""
        self.suite = self.suite.including(cases)

    def selected(self, ids: Sequence[str] = ()) -> list[Case]:
        """The cases of these ids, planned or not. With no id, those of the chosen groups."""
        if not isinstance(ids, list | tuple) or not all(isinstance(id, str) for id in ids):
            raise SetupError(f"cases takes a list such as ['core[default]'], not {ids!r}")
        self.include(named := [self.suite.case(id) for id in ids])
        groups, planned = self.settings.groups, self.suite.plan.cases
        cases = list({c.id: c for c in named}.values()) or [c for c in planned if c.group in groups]
        if not cases:
            raise SetupError(f"{self.suite.label} has no case in the groups {list(groups)}")
        return cases

    def pending(self, case: Case, test: str = "") -> CaseResult:
        return outcome.pending(self.suite, case, test or case.id)

    def run(
        self,
        case: Case,
        test: str = "",
        again: Again = lambda call, failing: None,
        found: Callable[[CaseResult], None] = lambda result: None,
    ) -> Finished:
        """`found` gets a failure before it is explained."""

        def repeatable(result: CaseResult) -> CaseResult:
            if result.input and is_id(result.input):
                return replace(
                    result, again=again(result.input, self.suite.case(result.input)[INPUT])
                )
            return replace(result, again=again(None, result.input))

        result, smallest, entries, self.error = outcome.conclude(
            self.checker, case, self.known, test, lambda result: found(repeatable(result))
        )
        script = None
        if self.settings.repro and self.spec and repro.can_reproduce(result):
            script = repro.write(self.checker, smallest, self.spec, self.folders)
        return Finished(repeatable(result), entries, script)


def _name_of(function: Any, settings: Settings) -> str:
    if not callable(function):
        raise SetupError(f"name a function, not a value of type {type(function).__name__}")
    module, own = function.__module__, getattr(function, "__name__", type(function).__name__)
    is_its_own = getattr(sys.modules.get(module), own, None) is function
    if settings.known_failures_update and not is_its_own:
        raise SetupError(
            f"other functions may go by the name {module}:{own} too, and an update would drop "
            "their known failures. Name this one as 'module:attr' or 'file.py:attr'"
        )
    return f"{module}:{own}"
