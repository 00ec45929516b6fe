import os
import re
from pathlib import Path

import jax
import pytest
from cases import Cases

from pytest_attn_conformance.core import outcome
from pytest_attn_conformance.core.record import SuiteResult
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.runner import Runner
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for
from pytest_attn_conformance.report import summary


@pytest.fixture
def compiles(monkeypatch):
    calls, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *a: calls.append(a) or compile(*a))
    return calls


@pytest.fixture(autouse=True)
def simulated_evidence(request, monkeypatch):
    """Our tests are about the simulation, whichever compilers happen to be installed."""
    if "ATTN_TEST_COMPILER" not in os.environ and "attn_conformance" not in request.keywords:
        monkeypatch.setenv("ATTN_NO_COMPILER", "1")


class Checked:
    """Plans and checks a function in this process, a few named cases at a time."""

    def __init__(self, function, operator="attention", known=(), **settings):
        self.settings, self.known = Settings(**{"diagnose": False, **settings}), known
        self.suite = suite_for(operator_named(operator), "mine", function, self.settings)
        self.cases = Cases(self.suite)
        self.checker = checker_for(self.suite, self.settings)
        self.results = []

    def __getitem__(self, name):
        self.results.append(outcome.conclude(self.checker, self.cases[name], self.known).result)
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


@pytest.fixture
def released_ids():
    """Makes the case of each built-in's id in a file of tests/released, and counts them."""

    def count(name, **settings):
        runners, ids = {}, (Path(__file__).parent / "released" / name).read_text().split()
        for id in ids:
            operator, spec, case = re.fullmatch(r".*/(\w+)\[(.+)\]::(.+)", id).groups()
            if (operator, spec) not in runners:
                runners[operator, spec] = Runner.of(spec, operator, Settings("smoke", **settings))
            suite = runners[operator, spec].suite
            made = suite.case(id)
            assert (made.id, suite.space.spell(made.values)) == (case, made.name)
        return len(ids)

    return count
