"""An eager function's faults that need three conditions, and how they are named and listed."""

import sys
from types import ModuleType

import numpy as np
import pytest

from pytest_attn_conformance import KnownFailure, Unsupported, attention_impl, check
from pytest_attn_conformance.core import diagnosis
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.runner import Runner

LIMITS = ["paths", "tall|square|wide-decode|wide-long|wide-over-block", "unbatched|batched-many"]
small = attention_impl(framework="numpy", dtypes=["float32"], head_dims=[8], unsupported=LIMITS)


@pytest.fixture
def faulty(attend):
    """It needs grouped heads, one example and a hard input, and is right for every other call."""

    @small
    def function(q, k, v, *, is_causal=False, scale=None):
        wrong = len(q) == 1 and k.shape[2] == 2 and v.mean() > 200
        return attend(q, k, v, is_causal, scale) + np.float32(wrong * 100)

    return function


def test_a_failure_names_one_call_which_replays_from_its_id(faulty):
    result = check(faulty)
    case = next(case for case in result.cases if "[" in (case.input or ""))
    assert case.reduced == "gqa+batch-of-one+overflow"
    assert f"on the call {case.input}:" in "".join(failure.message for failure in result.failures)
    assert case.again == f"check(function, cases=[{case.input!r}], input='overflow')"
    (again,) = eval(case.again, {"check": check, "function": faulty}).cases
    assert (again.outcome, again.message) == ("failed", case.message)


def test_the_summary_counts_the_calls_that_pass(faulty, attend):
    def counts(function):
        (line,) = (x for x in str(check(function, diagnose=False)).splitlines() if "triples" in x)
        return int(line.split()[0]), int(line.split()[2])

    passed, planned = counts(small(attend))
    assert passed == planned > counts(faulty)[0]


def test_an_entry_for_a_case_does_not_excuse_its_varied_calls(faulty):
    case = next(case for case in check(faulty, diagnose=False).cases if "[" in (case.input or ""))

    def outcome(**entry):
        listed = attention_impl(faulty, known_failures=[KnownFailure(reason="known", **entry)])
        (result,) = check(listed, cases=[case.case], diagnose=False).cases
        return result.outcome, result.kinds

    assert outcome(case=case.case) == ("failed", ["values"])
    assert outcome(case=case.case, inputs=[x["input"] for x in case.failed_inputs])[0] == "passed"


def test_an_update_gives_a_green_run_until_the_fault_is_mended(
    faulty, attend, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "varied", module := ModuleType("varied"))
    module.kernel, settings = faulty, {"known_failures": tmp_path / "known.toml", "diagnose": False}
    assert check("varied:kernel", known_failures_update=True, **settings).ok
    assert check("varied:kernel", level="smoke", **settings).ok
    assert (whole := check("varied:kernel", **settings)).ok
    assert check("varied:kernel", cases=[case.case for case in whole.cases], **settings).ok
    module.kernel = small(attend)
    assert {case.kinds[0] for case in check("varied:kernel", **settings).cases if case.kinds} == {
        "now-passes"
    }


def test_an_update_keeps_the_entry_of_a_case_whose_own_call_cannot_run_here(
    attend, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "varied", module := ModuleType("varied"))
    calls = []

    @small
    def kernel(q, k, v, *, is_causal=False):
        calls.append(1)
        if len(calls) == 1:
            raise Unsupported("not on this machine")
        return attend(q, k, v, is_causal)

    module.kernel, path = kernel, tmp_path / "known.toml"
    suite = Runner.of("varied:kernel", None, Settings()).suite
    id = f"pairs[{next(iter(suite.calls(suite.pace).varied))}]"
    path.write_text(
        f'version = 2\n[[known]]\nsuite = "{suite.label}"\ncase = "{id}"\nreason = "x"\n'
    )
    (case,) = check(
        "varied:kernel", cases=[id], known_failures=path, known_failures_update=True
    ).cases
    assert case.outcome == "unsupported" and case.passed_inputs and id in path.read_text()


def test_a_pattern_that_only_a_hard_input_needs_is_not_stale(attend):
    known = KnownFailure(when="mqa", kinds=["not-finite"], reason="it overflows")

    @attention_impl(known_failures=[known])
    @small
    def function(q, k, v):
        return attend(q, k, v) * (np.nan if k.shape[2] == 1 < q.shape[2] and v.max() > 200 else 1)

    assert check(function, diagnose=False).ok


def test_an_explanation_stops_when_its_time_is_up(attend, monkeypatch):
    calls = []

    @small
    def function(q, k, v, *, is_causal=False):
        calls.append(1)
        return attend(q, k, v)

    def explained():
        calls.clear()
        return *check(function, cases=["masks[causal+gqa]"], input="ordinary").cases, len(calls)

    whole, many = explained()
    monkeypatch.setattr(diagnosis, "SECONDS", -1)
    short, few = explained()
    assert (whole.reduced, short.reduced, few) == ("causal", "causal+gqa", 2) and few < many
    assert "the explanation stopped" in short.statements[-1]
    assert short.misreading == whole.misreading


def test_an_interrupt_carries_the_failure_that_was_found(attend, tmp_path):
    calls = []

    @small
    def function(q, k, v):
        calls.append(1)
        if len(calls) > 1:
            raise KeyboardInterrupt
        return attend(q, k, v) + 1

    with pytest.raises(KeyboardInterrupt) as raised:
        check(function, cases=["core[default]"], report=tmp_path / "report.md")
    for text in (*raised.value.__notes__, (tmp_path / "report.md").read_text()):
        assert "output differs" in text and "incomplete" in text
