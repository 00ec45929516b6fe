"""A fault that only a hard input shows, as its author meets it."""

import shlex
import subprocess
import sys
import tomllib

import pytest

FRAGILE = """
@tiny
def fragile(q, k, v, *, is_causal=False):
    out = attend(q, k, v, is_causal)
    return xp.where(is_causal & (v.mean() > 1) & (v.mean() < 5), 2 * out, out)
"""


@pytest.fixture
def host(host):
    host.add_kernels(FRAGILE)
    return host


def test_the_printed_line_and_the_script_rerun_just_the_failing_input(host):
    first = host.suite("fragile", "--attn-repro=scripts")
    first.assert_outcomes(passed=2, failed=1)
    first.stdout.fnmatch_lines(["on the input same-sign:", "output is 2 times too large"])
    line = next(line for line in first.outlines if line.startswith("again: pytest "))
    again = host.run(*shlex.split(line)[2:], "--attn-report=report.json")
    again.assert_outcomes(failed=1)
    assert host.report()["suites"][0]["inputs_checked"] == 1

    (script,) = (host.path / "scripts").iterdir()
    ran = subprocess.run([sys.executable, script], cwd=host.path, capture_output=True, text=True)
    assert ran.returncode == 1 and "output" in ran.stdout


def test_an_update_lists_only_the_failing_input(host):
    listed = "--attn-known-failures=known.toml"
    assert host.suite("fragile", listed, "--attn-known-failures-update").ret == 0
    (entry,) = tomllib.loads((host.path / "known.toml").read_text())["known"]
    assert (entry["case"], entry["inputs"]) == ("masks[causal]", ["same-sign"])
    result = host.suite("fragile", listed)
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["*1 input of passing cases known to fail*"])


def test_a_misspelt_input_is_named_and_fails_the_run(host):
    result = host.suite("fragile", "--attn-input=same-sing")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["*same-sing*same-sign*"])
