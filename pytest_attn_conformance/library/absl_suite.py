"""The same cases as an absltest TestCase, for repositories that do not run pytest."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from absl.testing import absltest

from ..core.record import CaseResult, SuiteResult
from ..core.settings import Settings
from ..errors import SetupError
from ..planning.axes import Case
from ..report import failure
from . import early_exit
from .runner import Runner

_FILES = ("report", "repro", "known_failures_update")


def conformance_test_case(
    implementation: str | Callable[..., Any],
    *,
    operator: str | None = None,
    cases: Sequence[str] = (),
    **settings: Any,
) -> type[absltest.TestCase]:
    """A TestCase with one method per case; assign it to a module-level name.

        AttentionTest = conformance_test_case(my_attention, backend="cudnn")

    The arguments are those of `check`, but for the ones that write files. `absltest.main()` splits
    the methods by Bazel's sharding variables.
    """
    for name in settings.keys() & _FILES:
        raise SetupError(f"a TestCase writes no file, so it takes no {name}; check() does")
    # The devices start with the first case, and not at import, when absl has yet to parse flags.
    runner = Runner.of(implementation, operator, Settings.of(settings))
    label, selected = runner.suite.label, runner.selected(cases)
    results: list[CaseResult] = []

    def method(case: Case) -> Callable[[absltest.TestCase], None]:
        def test(self: absltest.TestCase) -> None:
            with early_exit.during(case.id):
                results.append(result := runner.run(case).result)
            if result.outcome == "failed":
                self.fail(f"{result.id}\n{failure.text(result, runner.info.evidence_of(result))}")
            if result.outcome != "passed":
                self.skipTest(f"{result.outcome}: {result.reason}")

        return test

    def tear_down(cls: type) -> None:
        if not results:
            return
        runner.checker.executor.release()
        suite = SuiteResult(runner.info, results)
        print(f"\n{label}: evidence: {suite.evidence_description}", file=sys.stderr)
        # One shard may rightly hold only unsupported cases; the whole class may not.
        if suite.checked_nothing and (len(results) == len(selected) or suite.left_to_a_chip):
            remedy = '; require="lowered" accepts that' if suite.left_to_a_chip else ""
            raise AssertionError(f"{label} {suite.checked_nothing}{remedy}")

    members: dict[str, Any] = {
        "test_" + re.sub(r"\W", "_", f"{case.group}_{case.name}".replace("+", "__")): method(case)
        for case in selected
    }
    members |= {
        "tearDownClass": classmethod(tear_down),
        "__module__": sys._getframe(1).f_globals["__name__"],
    }
    class_name = re.sub(r"\W+", "_", label).strip("_")
    return type(class_name, (absltest.TestCase,), members)
