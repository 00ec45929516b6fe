"""The built-ins under their own suites. `.ci/suites` runs every one of them in full."""

import json

import pytest


def run(pytester, *flags):
    result = pytester.runpytest_subprocess(
        "-p", "no:randomly", "--attn-only", "--attn-report=r.json", *flags
    )
    assert result.ret == 0
    return json.loads((pytester.path / "r.json").read_text())["suites"]


# The large calls and the searches take most of the time, and have tests of their own.
SMALL = ("-k", "not (paths or batched-many or long or block)")
NAMED = "--attn-group=core,masks,transforms,edges"


@pytest.mark.parametrize(
    ("groups", "least"),
    [
        pytest.param(NAMED, 45, marks=pytest.mark.jax_version, id="named"),
        pytest.param("--attn-group=pairs", 15, id="pairs"),
    ],
)
def test_cudnn_attention(pytester, groups, least):
    (suite,) = run(pytester, "--attn-impl=cudnn", groups, *SMALL)
    passed = [case for case in suite["cases"] if case["outcome"] == "passed"]
    assert len(passed) >= least and all(case["fused"] for case in passed)
    assert suite["evidence"] == "simulated"


@pytest.mark.jax_version
def test_cudnn_lstm(pytester):
    (suite,) = run(pytester, "--lstm-impl=cudnn", NAMED, *SMALL)
    assert len(suite["cases"]) >= 15
    assert {(case["outcome"], case["fused"]) for case in suite["cases"]} == {("passed", True)}


@pytest.mark.jax_version
def test_xla_where_it_depends_on_the_version(pytester):
    ids = ("core[float16]", "masks[window-both]", "core[default]")
    (suite,) = run(pytester, *(f"attn-conformance/attention[xla]::{i}" for i in ids))
    assert len(suite["cases"]) == 3


@pytest.mark.parametrize(
    "flag",
    ["--attn-impl=reference", "--attn-impl=blockwise", "--lstm-impl=reference", "--lstm-impl=auto"],
)
def test_smoke(pytester, flag):
    (suite,) = run(pytester, flag, "--attn-level=smoke")
    assert suite["counts"]["passed"] == suite["planned"] >= 12
