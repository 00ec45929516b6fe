"""The same cases as an absltest TestCase, for repositories that do not run pytest."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from absl.testing import absltest

from ..core import outcome
from ..core.checker import Checker
from ..core.known import failures_file
from ..core.record import CaseResult, SuiteResult
from ..core.settings import Settings
from ..errors import SetupError, unknown
from ..planning.axes import Case
from ..registry import REGISTRATIONS
from . import early_exit, loading, start


def conformance_test_case(
    implementation: str | Callable[..., Any],
    *,
    operator: str = "attention",
    level: str = "standard",
    groups: Sequence[str] = Settings.groups,
    seed: int = 0,
    backend: str | None = None,
    target: str | None = None,
    require: str | None = None,
    known_failures: str | Path | None = None,
    framework: str | None = None,
) -> type[absltest.TestCase]:
    """A TestCase with one method per case; assign it to a module-level name.

        AttentionTest = conformance_test_case(my_attention, backend="cudnn")

    `implementation` is a function or a SPEC, and the keywords are the flags of the same names.
    `absltest.main()` splits the methods by Bazel's sharding variables.
    """
    registrations = {registration.name: registration for registration in REGISTRATIONS}
    if operator not in registrations:
        raise unknown("operator", operator, registrations)
    if isinstance(groups, str):
        raise SetupError(f"groups takes a list such as ['core'], not {groups!r}")
    settings = Settings(level, seed, tuple(groups), backend, target, require, framework=framework)
    if isinstance(implementation, str):
        name = implementation
        function = loading.load(registrations[operator], name, [Path.cwd()])
    else:
        function = implementation
        name = f"{function.__module__}:{getattr(function, '__name__', type(function).__name__)}"
    built = start.suite_for(registrations[operator], name, function, settings)
    entries = failures_file.read(Path(known_failures)) if known_failures else []
    known = failures_file.for_suite(entries, built.label, built.words)
    cases = [case for case in built.plan.cases if case.group in settings.groups]
    if not cases:
        raise SetupError(f"{built.label} has no case in the groups {', '.join(groups)}")
    results: list[CaseResult] = []

    @cache
    def checker() -> Checker:
        # Not at import, when absl has yet to parse its flags.
        return start.checker_for(built, settings)

    def method(case: Case) -> Callable[[absltest.TestCase], None]:
        def test(self: absltest.TestCase) -> None:
            with early_exit.guarded(lambda: f"something called exit() during {case.id}"):
                result, _ = outcome.conclude(checker(), case, known)
            results.append(result)
            if result.outcome == "failed":
                evidence = outcome.suite_info(checker(), []).evidence_of(result)
                self.fail(f"{result.id}\n{result.failure_text(evidence)}")
            if result.outcome != "passed":
                self.skipTest(f"{result.outcome}: {result.reason}")

        return test

    def tear_down(cls: type) -> None:
        if not results:
            return
        checker().executor.release()
        suite = SuiteResult(outcome.suite_info(checker(), known), results)
        print(f"\n{built.label}: evidence: {suite.evidence_description}", file=sys.stderr)
        # One shard may rightly hold only unsupported cases; the whole class may not.
        if suite.checked_nothing and (len(results) == len(cases) or suite.left_to_a_chip):
            remedy = '; require="lowered" accepts that' if suite.left_to_a_chip else ""
            raise AssertionError(f"{built.label} {suite.checked_nothing}{remedy}")

    members: dict[str, Any] = {
        "test_" + re.sub(r"\W", "_", f"{case.group}_{case.name}".replace("+", "__")): method(case)
        for case in cases
    }
    members |= {
        "tearDownClass": classmethod(tear_down),
        "__module__": sys._getframe(1).f_globals["__name__"],
    }
    class_name = re.sub(r"\W+", "_", built.label).strip("_")
    return type(class_name, (absltest.TestCase,), members)
