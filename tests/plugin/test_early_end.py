"""A run that ends early never exits 0, and leaves no report that looks complete."""

import sys

import pytest

REPORTS = ("--attn-report=report.json", "--attn-report=report.md")
NUMPY = """
import ctypes, os, numpy as np
from pytest_attn_conformance import attention_impl

@attention_impl(framework="numpy")
def ends(q, k, v):
    {}
"""


@pytest.fixture
def run(host):
    def function(body, *args, opening=""):
        host.pytester.makepyfile(mine=NUMPY.format(body) + opening)
        (host.path / "report.json").write_text('{"complete": true}')
        (host.path / "report.md").write_text("all is well")
        flags = "--attn-impl=mine:ends", "--attn-only", "--attn-level=smoke"
        result = host.run(*flags, *REPORTS, *args)
        assert result.ret != 0 and host.report()["complete"] is False
        assert "incomplete" in (host.path / "report.md").read_text()
        return result

    return function


@pytest.mark.parametrize("body", ["ctypes.CDLL(None).exit(0)", "os._exit(0)"])
def test_a_kernel_that_ends_the_process(run, body):
    run(body).stderr.fnmatch_lines(["*called exit() during attn-conformance/attention*"])


def test_a_module_that_ends_the_process_on_import(run):
    assert run("pass", opening="ctypes.CDLL(None).exit(0)").ret == 2


def test_a_kernel_that_is_killed(run):
    run("os.kill(os.getpid(), 9)")


def test_more_crashes_than_xdist_restarts_workers_for(run):
    result = run("os._exit(0)", "-n1", "--max-worker-restart=1")
    result.stdout.fnmatch_lines(["*incomplete: the run stopped*"])


def test_a_host_that_asks_pytest_to_exit_with_0(run, host):
    host.pytester.makeconftest(
        "import pytest\n@pytest.fixture(autouse=True)\ndef stop(): pytest.exit('enough', 0)"
    )
    assert run("pass").ret == 2


def test_a_worker_that_collects_nothing(run):
    run("pass", "-n1", opening="ends = lambda q, k, v, causal=False: q")


def test_under_absltest(host):
    case = "from pytest_attn_conformance import conformance_test_case as case\nT = case(ends)"
    host.pytester.makepyfile(mine=NUMPY.format("ctypes.CDLL(None).exit(0)") + case)
    assert host.pytester.run(sys.executable, "-m", "unittest", "mine").ret == 2


def test_a_run_that_only_shows_something_keeps_the_last_report(host):
    (host.path / "report.md").write_text("all is well")
    assert host.run("--attn-impl=xla", "--attn-report=report.md", "--cache-show").ret == 0
    assert (host.path / "report.md").read_text() == "all is well"


def test_a_fork_or_a_finished_run_may_end_as_it_likes(host):
    host.pytester.makepyfile(
        test_host="""
        import ctypes, os

        def test_forks():
            for leave in (os._exit, ctypes.CDLL(None).exit):
                if not (child := os.fork()):
                    leave(0)
                assert os.waitpid(child, 0)[1] == 0
        """,
        mine=NUMPY.format("pass"),
    )
    host.pytester.makeconftest("import os\ndef pytest_unconfigure(): os._exit(0)")
    assert host.run("--attn-impl=mine:ends", "-k", "test_forks").ret == 0


# As plugins that run a failed test again do.
DELAYING = """
from _pytest.runner import runtestprotocol

def pytest_runtest_protocol(item, nextitem):
    for report in runtestprotocol(item, nextitem=nextitem, log=False):
        item.ihook.pytest_runtest_logreport(report=report)
    return True
"""
FAILS_AND_THEN = """
calls = []

@tiny
def fails_and_then(q, k, v):
    calls.append(1)
    if len(calls) > 1:
        {}
    return attend(q, k, v) + 1
"""


@pytest.mark.parametrize(
    ("ending", "flags"),
    [
        ("raise KeyboardInterrupt", []),
        ("raise KeyboardInterrupt", ["-n1"]),
        ("raise KeyboardInterrupt", ["-pdelaying"]),
        ("os._exit(3)", ["-n1", "--max-worker-restart=0"]),
    ],
    ids=["interrupt", "interrupted worker", "delayed reports", "crash"],
)
def test_a_failure_is_shown_at_once_and_outlives_its_test(host, ending, flags):
    host.pytester.makepyfile(delaying=DELAYING)
    host.add_kernels(FAILS_AND_THEN.format(ending))
    result = host.suite("fails_and_then", *REPORTS, *flags)
    result.stdout.fnmatch_lines(["*::core[[]default[]] fails: output differs*", "*1 failed*"])
    (case,) = host.report()["suites"][0]["cases"]
    assert result.ret != 0 and case["kinds"][0] == "values" and "output differs" in case["message"]
