"""Plans and checks a function in this process, a few named cases at a time."""

import pytest

from pytest_attn_conformance.collection.start import checker_for, suite_for
from pytest_attn_conformance.registry import REGISTRATIONS
from pytest_attn_conformance.reporting import outcome, summary
from pytest_attn_conformance.reporting.record import SuiteResult
from pytest_attn_conformance.settings import Settings


class Checked:
    def __init__(self, function, operator=0, known=(), **settings):
        self.settings, self.known = Settings(**{"diagnose": False, **settings}), known
        self.suite = suite_for(REGISTRATIONS[operator], "mine", function, self.settings)
        self.cases = {case.name: case for case in self.suite.plan.cases}
        self.checker = checker_for(self.suite, self.settings)
        self.results = []

    def __getitem__(self, name):
        self.results.append(outcome.conclude(self.checker, self.cases[name], self.known)[0])
        return self.results[-1]

    def named(self, pattern):
        return [name for name, case in self.cases.items() if case.has(pattern)]

    @property
    def record(self):
        return SuiteResult(outcome.suite_info(self.checker, []), self.results)

    @property
    def summary(self):
        lines = [*summary.facts(self.record), *summary.reasons(self.record)]
        return "\n".join([*lines, summary.alert(self.record) or ""])


@pytest.fixture
def checked():
    return Checked
