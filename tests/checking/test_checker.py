"""Judging, reduction and diagnosis, through an executor that is not JAX's."""

from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pytest_attn_conformance import KnownFailure, versions
from pytest_attn_conformance.core import checker as checker_module
from pytest_attn_conformance.core import diagnosis, judge
from pytest_attn_conformance.core.outcome import conclude
from pytest_attn_conformance.planning.axes import Case
from pytest_attn_conformance.report import failure


def test_a_right_function_with_no_gradients_passes_its_whole_plan(start, attend):
    checker, cases = start(attend)
    verdicts = {name: checker.verdict(case) for name, case in cases.items()}
    assert len(verdicts) > 50
    assert [name for name, v in verdicts.items() if v.findings or v.ratio is None] == []


@pytest.mark.parametrize(
    ("change", "kind", "text"),
    [
        (lambda x: x * 1.001, "values", "output differs"),
        (lambda x: x * np.nan, "not-finite", "output is not finite"),
        (lambda x: x[:1], "shape", "output is float32[1, 10, 6, 32], want float32[4, 10, 6, 32]"),
        (lambda x: x.astype(float), "dtype", "output is float64"),
        (lambda x: None, "shape", "output is missing"),
        (lambda x: x[9], "raised", "raised IndexError"),
    ],
    ids=["values", "nan", "shape", "dtype", "none", "raised"],
)
def test_each_wrong_result_is_found(start, attend, change, kind, text):
    checker, cases = start(lambda q, k, v: change(attend(q, k, v)))
    (finding,) = checker.verdict(cases["default"]).findings
    assert finding.kind == kind and text in finding.text


@pytest.mark.parametrize(
    ("change", "kinds", "misreading"),
    [
        (lambda x: x, [], None),
        (lambda x: x / 2, ["gradient"], "dkey is 2 times too small"),
        (lambda x: None, ["shape"], None),
        (lambda x: x[:1], ["shape"], None),
    ],
    ids=["right", "halved", "missing", "broadcast"],
)
def test_gradients_are_judged_when_the_executor_has_them(
    start, attend, backward, change, kinds, misreading
):
    def changed(*args):
        return (gradients := backward(*args)) | {"dkey": change(gradients["dkey"])}

    checker, cases = start(attend, changed)
    verdict = checker.verdict(cases["causal"])
    assert (verdict.kinds, verdict.misreading) == (kinds, misreading)


def test_a_failure_is_reduced_to_the_options_that_it_needs_and_named(start, attend):
    def wrong_for_three(q, k, v, scale=None, is_causal=False):
        return attend(q, k, v, is_causal and not (q.shape[2] > k.shape[2] and scale), scale)

    checker, cases = start(wrong_for_three)
    wanted = {"scale": "scale-custom", "causal": "causal", "heads": "gqa", "shape": "square"}
    values = {**cases["bfloat16"].values, **wanted}
    crowded = Case("pairs", checker.suite.space.spell(values), values)
    smallest, verdict = checker.smallest_failing(crowded, checker.verdict(crowded))
    assert smallest.name == "scale-custom+causal+gqa"
    assert verdict.misreading == "matches the oracle when is_causal is ignored"


@pytest.mark.parametrize(
    ("module", "name"),
    [(checker_module, "expected_of"), (judge, "judge")],
    ids=["oracle", "judge"],
)
def test_an_error_of_ours_is_named_as_ours_and_never_excused(start, module, name, monkeypatch):
    monkeypatch.setattr(module, name, lambda *args: {}["planted"])
    checker, cases = start(lambda q, k, v: q)
    anything = KnownFailure(when="float32", reason="excuses every fault of the function")
    result = conclude(checker, cases["default"], [anything]).result
    assert (result.outcome, result.cause) == ("failed", "an error in the plugin itself")
    assert "says nothing about your function" in result.message
    assert "KeyError: 'planted'" in result.message


def test_an_error_in_the_diagnosis_is_shown_beside_the_functions_fault(start, monkeypatch):
    monkeypatch.setattr(diagnosis, "explain", lambda *args: {}["planted"])
    checker, cases = start(lambda q, k, v: q)
    result = conclude(checker, cases["default"], []).result
    assert result.kinds == ["values"] and "KeyError: 'planted'" in failure.text(result, "")


@pytest.mark.parametrize(
    ("newest", "name", "in_the_users_file", "outcome"),
    [
        ("0.1", "xla", False, "passed"),
        ("0.1", "xla", True, "failed"),
        ("0.1", "mine", False, "failed"),
        ("99", "xla", False, "failed"),
    ],
)
def test_only_a_built_ins_own_entry_may_be_fixed_by_an_untested_jax(
    start, attend, monkeypatch, newest, name, in_the_users_file, outcome
):
    monkeypatch.setattr(versions, "NEWEST_JAX", newest)
    entry = KnownFailure(case="masks[causal]", reason="a fault of jax")
    checker, cases = start(attend, name=name, known_failures=[entry])
    own = [replace(entry, reason="ours")] * in_the_users_file
    assert conclude(checker, cases["causal"], own).result.outcome == outcome


def test_a_case_runs_on_one_blas_thread_and_gives_the_others_back(start, attend):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen = []
    checker, cases = start(lambda *qkv: seen.append(threads()) or attend(*qkv))
    with threadpool_limits(2, "blas"):
        assert not checker.verdict(cases["default"]).findings
        assert 1 in seen[0] and threads() == {2}


@pytest.mark.parametrize(("value", "cell"), [(1e30, 1e8), (np.inf, 1e9)])
def test_a_picture_tells_a_huge_error_from_a_value_that_is_not_finite(start, value, cell):
    checker, cases = start(lambda q, k, v: np.full_like(q, value))
    (picture,) = checker.verdict(cases["default"]).pictures
    assert picture.cells[0][0] == cell
