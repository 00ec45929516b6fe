"""The manual's table of exit statuses, as a property of generated runs. Nothing is compiled.

ATTN_RUNS=1000 tries more of them.
"""

import json
import os
import random
import tomllib
from dataclasses import dataclass

import pytest

from pytest_attn_conformance.core.executor import Observation, blaming_the_function
from pytest_attn_conformance.core.expected import expected_of
from pytest_attn_conformance.core.precision import Precision
from pytest_attn_conformance.errors import Unsupported
from pytest_attn_conformance.frameworks.numpy import framework

CASES = ("core[default]", "masks[causal]", "edges[high-logits]")
KERNELS_FAULT = ("wrong", "raises")
NOT_THE_KERNELS = ("times out", "our error", "fixture raises")
NOT_RUN = ("unsupported", "fixture skips")
EVENTS = ("passes",) * 9 + KERNELS_FAULT * 3 + NOT_THE_KERNELS + NOT_RUN + ("teardown raises",)
CONFTEST = """
import pytest

@pytest.fixture(autouse=True)
def fixture(request):
    event = {events}.get(request.node.name)
    if event == "fixture skips":
        pytest.skip("not here")
    assert event != "fixture raises"
    yield
    assert event != "teardown raises"

@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    result = yield
    session.testsfailed += {coverage_too_low}  # As pytest-cov does.
    return result
"""


@dataclass
class Scripted:
    """An executor that answers with the oracle's values, unless the case has another event."""

    evidence: object
    events: dict
    slow = False
    matmul_roundoff = 0.0

    def prepare(self, workload, check_kernel, keep):
        return self

    def run(self, workload):
        event = self.events[os.environ["PYTEST_CURRENT_TEST"].split("::")[1].split()[0]]
        assert event != "our error"
        with blaming_the_function("running"):
            if event == "times out":
                pytest.fail("Timeout (>5.0s) from pytest-timeout.")
            if event in ("raises", "unsupported"):
                raise (ValueError if event == "raises" else Unsupported)("no")
        want = expected_of(workload, Precision.of("float32", 0))["output"].want
        return Observation({"output": (want + (event == "wrong")).astype("float32")})

    def device_works(self):
        return True

    def release(self):
        pass


@dataclass
class Scenario:
    events: dict
    listed: list
    selected: tuple
    own_test_fails: bool
    coverage_too_low: bool
    only: bool
    update: bool

    @classmethod
    def drawn(cls, rng):
        events = {case: rng.choice(EVENTS) for case in CASES}
        listed = [case for case in CASES for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]
        selected = rng.choice([CASES, CASES, CASES[:1], CASES[1:]])
        return cls(events, listed, selected, *(rng.random() < p for p in (0.2, 0.1, 0.4, 0.6)))

    def having(self, *events):
        return {case for case in self.selected if self.events[case] in events}

    @property
    def passing(self):
        return self.having("passes", "teardown raises")

    def listed_afterwards(self):
        if not self.update:
            return set(self.listed)
        return set(self.listed) - self.passing | self.having(*KERNELS_FAULT)

    def is_green(self):
        listed = self.listed_afterwards()
        return not (
            self.own_test_fails
            or self.coverage_too_low
            or self.having(*NOT_THE_KERNELS, "teardown raises")
            or self.having(*KERNELS_FAULT) - listed
            or self.passing & listed
            or self.having(*NOT_RUN) == set(self.selected)
            or (self.selected == CASES and not self.passing)
        )

    def run(self, host, monkeypatch):
        executor = lambda function, evidence, *_: Scripted(evidence, self.events)  # noqa: E731
        monkeypatch.setattr(framework, "NumpyExecutor", executor)
        host.pytester.makeconftest(CONFTEST.format(**vars(self)))
        host.pytester.makepyfile(test_host=f"def test_own(): assert not {self.own_test_fails}")
        entry = '[[known]]\nsuite = "attention[kernels:right]"\ncase = "{}"\nreason = "r"\n'
        (host.path / "k.toml").write_text("version = 1\n" + "".join(map(entry.format, self.listed)))
        return host.pytester.runpytest_inprocess(
            *("-p", "no:randomly", "-p", "no:cacheprovider", "-o", f"attn_only={self.only}"),
            *("--attn-impl=kernels:right", "--attn-no-diagnose", "--attn-report=report.json"),
            "--attn-known-failures=k.toml",
            *(f"--attn-group={case.partition('[')[0]}" for case in self.selected),
            *["--attn-known-failures-update"] * self.update,
            "test_host.py",
        )


def test_a_run_is_green_only_as_the_table_says(host, monkeypatch):
    pytest.importorskip("tomlkit")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    greens = []
    for seed in range(int(os.environ.get("ATTN_RUNS", 70))):
        scenario = Scenario.drawn(random.Random(seed))
        result = scenario.run(host, monkeypatch)
        assert result.ret == (0 if scenario.is_green() else 1), scenario
        entries = tomllib.loads((host.path / "k.toml").read_text()).get("known", [])
        assert {entry["case"] for entry in entries} == scenario.listed_afterwards(), scenario
        if result.ret == 0:
            assert ("no case passed" in result.stdout.str()) == (not scenario.passing), scenario
        assert len(host.outcomes()) == len(scenario.selected)
        greens.append(result.ret == 0)
    assert 0.15 < sum(greens) / len(greens) < 0.85


def test_a_stale_entry_that_stands_twice_hides_no_other_failure(host, monkeypatch):
    pytest.importorskip("tomlkit")
    events = dict.fromkeys(CASES, "passes")
    scenario = Scenario(events, [CASES[0]] * 2, CASES, True, False, False, update=True)
    assert scenario.run(host, monkeypatch).ret == 1


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["serial", "xdist"])
def test_attn_only_keeps_a_typed_path_and_drops_one_from_addopts(host, workers):
    host.pytester.makeini("[pytest]\nattn_only = true\naddopts = test_host.py")
    host.pytester.makepyfile(test_typed="def test_typed(): assert False")
    run = ["--attn-impl=kernels:right", "-k", "default or test_", *workers]
    host.run(*run, "test_typed.py").assert_outcomes(passed=1, failed=1)
    assert host.run(*run, "test_absent.py").ret != 0


def test_a_run_of_no_case_leaves_the_last_report(host):
    host.suite("right", "--attn-report=report.json", "-k", "default")
    before = host.report()
    for args in (["--collect-only"], ["--setup-plan"], ["-k", "nothing"]):
        result = host.suite("right", "--attn-report=report.json", *args)
        result.stdout.fnmatch_lines(["no case ran, so *report.json is left from an earlier run"])
        assert host.report() == before


@pytest.mark.parametrize("args", [[], ["-n", "1"], ["--attn-audit"]], ids=["", "xdist", "audit"])
def test_options_that_have_no_suite_get_a_notice(host, args):
    host.pytester.makeini("[pytest]\nattn_require = device\nfilterwarnings = error")
    result = host.run("-q", "--attn-level=smoke", *args)
    assert result.ret == 0
    assert result.stdout.str().count("attn_level, attn_require had no effect") == 1


def test_a_timeout_that_has_no_workers_gets_a_notice(host):
    result = host.suite("right", "--attn-timeout=5", "-k", "default")
    result.stdout.fnmatch_lines(["*attn_timeout has no effect without -n"])


def test_a_suite_that_the_hosts_marks_excuse_is_not_green(host):
    host.add_kernels("wrong = tiny(lambda q, k, v: q)")
    host.pytester.makeconftest(
        "import pytest\n"
        "def pytest_itemcollected(item): item.add_marker(pytest.mark.xfail(reason='later'))"
    )
    result = host.suite("wrong", "--attn-no-diagnose", "--attn-report=report.json")
    assert result.ret == 1 and set(host.outcomes().values()) == {"known-failure"}
    assert json.dumps(host.report()).count("later") == 2
