"""The built-ins under their own suites. `.ci/run` gives each one the smoke level."""

import re

import pytest

from pytest_attn_conformance import check
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.runner import Runner
from pytest_attn_conformance.registry import flags


@pytest.mark.parametrize("groups", ["core masks transforms edges", "pairs"], ids=["named", "pairs"])
def test_the_small_cases_of_the_readmes_first_command(groups):
    planned = Runner.of("cudnn", None, Settings(groups=groups.split())).selected()
    # The large calls and the searches take most of the time, and have tests of their own.
    small = [case.id for case in planned if not re.search("paths|-many|long|block", case.id)]
    result = check("cudnn", cases=small)
    passed = [case for case in result.cases if case.outcome == "passed"]
    assert result.ok, result
    assert len(passed) >= 15 and all(case.fused for case in passed)


def test_ci_runs_every_built_in(request):
    script = (request.config.rootpath / ".ci" / "run").read_text()
    for flag in flags().values():
        named = ",".join(re.findall(rf"{flag}={{?([\w,-]+)", script)).split(",")
        assert set(named) == flag.built_ins.keys()
