from functools import cache

import pytest
from cases import Cases

from benchmarks.detection.trials import checker, with_function

checker_of = cache(checker)


def planned(operator, function, name):
    cases = Cases(checker_of(operator, function).suite)
    assert any(case.has(name) for case in cases.values()) or name == "default", "it is not planned"
    return cases[name]


@pytest.fixture(scope="session")
def verdict():
    """The verdict on a function, in the case of its standard plan that has this name."""

    @cache
    def run(operator, function, name):
        return checker_of(operator, function).verdict(planned(operator, function, name))

    return run


@pytest.fixture(scope="session")
def caught(verdict):
    """The verdict on a faulty function, in a case that its correct original passes."""

    def run(operator, correct, faulty, name):
        control = verdict(operator, correct, name)
        assert not control.findings and control.unsupported is None
        faulty_checker = with_function(checker_of(operator, correct), faulty)
        return faulty_checker.verdict(planned(operator, correct, name))

    return run
