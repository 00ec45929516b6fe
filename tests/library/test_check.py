"""`check`, on NumPy kernels."""

import json
import re
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pytest

from pytest_attn_conformance import KnownFailure, Unsupported, attention_impl, check
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.runner import Runner
from pytest_attn_conformance.planning.axes import LEVELS

small = attention_impl(
    framework="numpy", dtypes=["float32"], head_dims=[8], unsupported=["paths", "unbatched"]
)


def attend(q, k, v, is_causal=False, factor=1.0):
    k, v = (x.repeat(q.shape[2] // x.shape[2], axis=2).astype(float) for x in (k, v))
    logits = factor * q.swapaxes(1, 2) @ k.transpose(0, 2, 3, 1) / q.shape[-1] ** 0.5
    logits = np.where(np.tri(*logits.shape[2:]) + (not is_causal), logits, -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ v.swapaxes(1, 2)).swapaxes(1, 2).astype("f4")


@small
def right(q, k, v, is_causal=False):
    return attend(q, k, v, is_causal)


@small
def never_causal(q, k, v, is_causal=False):
    return attend(q, k, v)


def test_a_right_kernel_is_ok_and_prints_its_summary():
    result = check(right, level="smoke")
    assert result.ok and result and not result.failures
    assert f"{len(result.cases)} passed" in str(result) and repr(result) == str(result)


def test_a_failure_has_an_id_and_a_message_whose_last_line_repeats_it():
    result = check(never_causal, groups=["masks"], seed=3)
    first = result.failures[0]
    assert not result.ok and not result and first.id.endswith("::masks[causal]")
    assert "is_causal is ignored" in first.message and first.message in str(result)
    assert str(result).count("output differs") == 1 < len(result.failures)
    assert eval(first.message.rpartition("again: ")[2]).failures == [first]


@pytest.mark.parametrize(("factor", "said"), [(1.02, "0.361, not 0.354"), (0.3, "0.106, not")])
def test_a_scale_that_is_off_by_any_factor_is_named(factor, said):
    result = check(small(lambda q, k, v: attend(q, k, v, factor=factor)), cases=["core[default]"])
    assert f"matches the oracle when scale is about {said}" in result.failures[0].message


def test_no_scale_is_named_where_none_explains_the_fault():
    result = check(small(lambda q, k, v: attend(q, k, v[:, ::-1])), cases=["core[default]"])
    assert "scale" not in result.failures[0].message


def test_a_run_that_checked_nothing_is_not_ok():
    def declines(q, k, v):
        raise Unsupported("wrong chip")

    result = check(small(declines), level="smoke")
    assert not result.ok and not result.failures and "executed no case" in str(result)
    assert not check(right, cases=["core[default]"], input="no-such-input").ok


def test_an_id_that_no_plan_holds_runs_under_the_group_that_names_it():
    id = "edges[wide-odd+causal+mqa+batch-of-one+high-logits]"
    (case,) = check(never_causal, cases=[id], level="smoke").cases
    assert (case.case, case.outcome, case.values["heads"]) == (id, "failed", "mqa")
    assert [case.case for case in check(right, cases=["pairs[causal]"]).cases] == ["pairs[causal]"]


def test_a_paths_case_takes_no_value_that_it_would_not_judge():
    with pytest.raises(ValueError, match="chooses its own values"):
        check(attention_impl(right, unsupported=[]), cases=["edges[mqa+paths-H]"])


def test_a_known_failure_follows_its_case_into_another_group():
    known = [KnownFailure(case="pairs[gqa+causal]", reason="moved")]
    result = check(attention_impl(never_causal, known_failures=known), cases=["masks[causal+gqa]"])
    assert result.cases[0].outcome == "known-failure"


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"levle": "smoke"}, "Did you mean 'level'"),
        ({"dtypes": ["float32"]}, "Declarations go in a decorator"),
        ({"level": "all"}, "unknown level"),
        ({"seed": "1"}, "seed takes a whole number"),
        ({"groups": "core"}, "groups takes a list"),
        ({"groups": []}, "no case in the groups"),
        ({"cases": "core[default]"}, "cases takes a list"),
        ({"cases": ["causal"]}, "GROUP[VALUE+VALUE]"),
        ({"cases": ["mask[causal]"]}, "unknown group"),
        ({"cases": ["masks[casual]"]}, "Did you mean 'causal'"),
        ({"cases": ["masks[bfloat16]"]}, "Is it claimed?"),
        ({"cases": ["core[tall+square]"]}, "values of one axis"),
        ({"cases": ["edges[empty-row]"]}, "rules that combination out"),
        ({"forward_only": "no"}, "forward_only takes True or False"),
        ({"operator": "lstm"}, "declared as attention, not as lstm"),
        ({"operator": "gru"}, "unknown operator"),
        ({"report": "report.txt"}, ".json, .md or .html"),
        ({"report": 3}, "report takes a path"),
        ({"known_failures": "nowhere.toml"}, "there is no file"),
    ],
)
def test_a_bad_argument_is_named(keywords, said):
    with pytest.raises(ValueError, match=re.escape(said)):
        check(right, **keywords)


def test_an_update_keeps_the_entries_that_another_level_or_a_fixture_may_need(tmp_path):
    path, suite = tmp_path / "known.toml", f"attention[{__name__}:right]"
    plans = ({c.id for c in Runner.of(right, None, Settings(x)).selected()} for x in LEVELS[1:])
    standard, thorough = plans
    kept = [min(thorough - standard), "masks[gpu-causal]", "masks[casual]"]
    entries = (
        f'[[known]]\nsuite = "{suite}"\ncase = "{id}"\nreason = "r"\n'
        for id in (*kept, "pairs[wide-odd+causal+mqa]")
    )
    path.write_text("version = 1\n" + "".join(entries))
    update = {"level": "smoke", "known_failures": path, "known_failures_update": True}
    assert "0 added and 0 dropped" in str(check(right, groups=["core"], **update))
    with pytest.raises(ValueError, match="other functions may go by the name functools:partial"):
        check(partial(right), **update)
    assert "no plan holds it: pairs[wide-odd+causal+mqa]" in str(check(right, **update))
    assert re.findall('case = "(.*)"', path.read_text()) == kept


def test_an_interrupted_run_leaves_a_report_that_says_so(tmp_path):
    def interrupted(q, k, v, is_causal=False):
        if is_causal:
            raise KeyboardInterrupt
        return attend(q, k, v)

    with pytest.raises(KeyboardInterrupt):
        check(small(interrupted), groups=["core", "masks"], report=tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert not report["complete"] and report["suites"][0]["counts"]["passed"]


@pytest.mark.filterwarnings("error")
def test_a_kernels_warning_is_no_failure():
    noisy = small(lambda q, k, v: warnings.warn("old", stacklevel=1) or attend(q, k, v))
    assert check(noisy, cases=["core[default]"]).ok


SCRIPT = """
import os, sys
from pytest_attn_conformance import assert_attention_close, check
import numpy as np
def kernel(q, k, v):
    {body}
"""


def run(tmp_path, body, rest):
    (tmp_path / "mine.py").write_text(SCRIPT.format(body=body))
    command = [sys.executable, "-c", f"from mine import *\n{rest}"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)


def test_it_needs_neither_pytest_nor_jax_and_writes_a_script_that_fails(tmp_path):
    rest = """
print(check(kernel, framework="numpy", cases=["core[default]"], repro=".", report="r.html"))
assert_attention_close(*[np.ones((1, 2, 1, 4))] * 4)
print("loaded:", {"pytest", "_pytest", "jax", "torch"} & set(sys.modules))
"""
    assert "loaded: set()" in run(tmp_path, "return q", rest).stdout
    (script,) = tmp_path.glob("repro_*.py")
    again = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert again.returncode == 1 and "elements differ" in again.stdout


def test_a_kernel_that_exits_cannot_leave_the_status_0(tmp_path):
    assert run(tmp_path, "os._exit(0)", "check(kernel, framework='numpy')").returncode == 2
