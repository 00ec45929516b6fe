"""The cases are ordinary items, so pytest's ways of choosing tests work on them."""

import shlex
from xml.etree import ElementTree

import pytest

SUITE = "attn-conformance/attention[kernels:right]"
OWN = "test_host.py::test_own"
DEFAULT, CAUSAL, HIGH = (
    f"{SUITE}::{c}" for c in ("core[default]", "masks[causal]", "edges[high-logits]")
)
FLAG = "--attn-impl=kernels:right"


def collected(result):
    assert result.ret == 0
    return {line for line in result.outlines if "::" in line}


@pytest.mark.parametrize(
    ("args", "ids"),
    [
        ([FLAG, FLAG], {OWN, DEFAULT, CAUSAL, HIGH}),
        ([FLAG, "-k", "causal"], {CAUSAL}),
        ([FLAG, "-m", "attn_conformance and not attn_masks"], {DEFAULT, HIGH}),
        ([FLAG, "--attn-group=Core, edges"], {OWN, DEFAULT, HIGH}),
        ([CAUSAL], {CAUSAL}),
        ([FLAG, CAUSAL, OWN], {CAUSAL, OWN}),
        ([CAUSAL, "--attn-group=core"], {CAUSAL}),
        ([SUITE, "--attn-group=core"], {DEFAULT}),
        (
            ["-o", "attn_impl=kernels:right", "-o", "attn_only=true", "-o", "attn_group=masks"],
            {CAUSAL},
        ),
    ],
    ids=[
        "twice",
        "keyword",
        "marker",
        "group",
        "id-alone",
        "id-and-host",
        "id-wins",
        "suite",
        "ini",
    ],
)
def test_selection(host, args, ids):
    assert collected(host.run("--collect-only", "-q", *args)) == ids


def test_attn_only_does_not_even_import_the_hosts_tests(host):
    host.pytester.makepyfile(test_broken="raise ImportError")
    assert collected(host.suite("right", "--collect-only", "-q")) == {DEFAULT, CAUSAL, HIGH}


def test_a_file_has_the_same_ids_from_any_folder(host, monkeypatch):
    monkeypatch.chdir(host.pytester.mkdir("deep"))
    result = host.run(
        "--attn-impl=../kernels.py:right", "--attn-only", "--co", "-q", "-k", "causal"
    )
    assert collected(result) == {"attn-conformance/attention[kernels.py:right]::masks[causal]"}


def test_an_entry_point_names_an_implementation(host):
    info = host.pytester.mkdir("vendor-1.dist-info")
    (info / "METADATA").write_text("Name: vendor\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[pytest_attn_conformance.attention]\nfast = kernels:right\n"
    )
    result = host.run("--attn-impl=fast", "--attn-only", "--co", "-q", "-k", "causal")
    assert collected(result) == {"attn-conformance/attention[fast]::masks[causal]"}


def test_last_failed_keeps_our_failures_beside_the_hosts(host):
    host.pytester.makepyfile(test_host="def test_own(): assert False\ndef test_fine(): pass")
    host.run("--attn-impl=kernels:raises_markup").assert_outcomes(failed=2, passed=3)
    host.run("--attn-impl=kernels:raises_markup", "--lf").assert_outcomes(failed=2)


def test_the_printed_command_runs_that_case_again(host):
    first = host.suite("never_causal", "--attn-seed=3", "--attn-group=masks", "-x")
    command = next(line for line in first.outlines if line.startswith("again: pytest "))
    again = host.run(*shlex.split(command)[2:])
    again.assert_outcomes(failed=1)
    assert (
        next(line for line in first.outlines if line.startswith("output differs")) in again.outlines
    )


def test_junit_has_the_group_evidence_and_error_ratio(host):
    host.suite("right", "--junitxml=out.xml", "-k", "causal").assert_outcomes(passed=1)
    properties = {
        p.get("name"): p.get("value") for p in ElementTree.parse("out.xml").iter("property")
    }
    assert 0 < float(properties.pop("attn_error_ratio")) < 1
    assert properties == {"attn_group": "masks", "attn_evidence": "device"}


def test_both_operators_share_one_summary(host):
    result = host.suite("right", "--lstm-impl=reference", "-k", "default")
    result.assert_outcomes(passed=2)
    assert sum("= attn-conformance:" in line for line in result.outlines) == 1
    result.stdout.fnmatch_lines(
        ["attention[[]kernels:right]: 1 passed", "lstm[[]reference]: 1 passed"]
    )


def test_the_smoke_cases_run_first(host):
    def ids(level):
        result = host.run("--attn-impl=xla", "--attn-only", "--co", "-q", f"--attn-level={level}")
        return [line for line in result.outlines if "::" in line]

    assert ids("standard")[:12] == ids("smoke")[:12]
