"""Each case runs on every hard input that applies, and patterns speak of each input."""

import numpy as np
import pytest

from pytest_attn_conformance import KnownFailure
from pytest_attn_conformance.core.outcome import conclude
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.report import failure

LOW = ["low-logits", "low-logits-extreme", "overflow"]


def is_low(q, k):
    return np.einsum("btnh,bsnh->bnts", q[:, :, :1], k[:, :, :1], dtype=float).max() < -300


@pytest.fixture
def outcome(start, attend):
    """The record of a case, for a function that is NaN on low logits if causal."""

    def function(q, k, v, is_causal=False):
        return attend(q, k, v, is_causal) * q.dtype.type(
            np.nan if is_causal and is_low(q, k) else 1
        )

    def run(name="causal", known=(), **declared):
        checker, cases = start(function, **declared)
        return conclude(checker, cases[name], known).result

    return run


def test_a_failure_names_its_input_and_the_other_inputs_still_run(outcome):
    result = outcome()
    assert (result.outcome, result.input, result.kinds) == ("failed", LOW[0], ["not-finite"])
    assert [failed["input"] for failed in result.failed_inputs] == LOW
    assert {"ordinary", "high-logits", "same-sign"} < set(result.passed_inputs)
    assert result.reduced == "causal+low-logits"
    text = failure.text(result, "NumPy")
    assert text.startswith("on the input low-logits:\n") and "it fails on 3 of 11 inputs" in text


@pytest.mark.parametrize(
    ("name", "state"), [("low-logits", "failed"), ("same-sign", "passed"), ("empty-row", "skipped")]
)
def test_one_input_can_be_chosen(outcome, name, state):
    result = outcome(settings=Settings(input=name))
    assert (result.outcome, result.inputs_checked) == (state, state != "skipped")


def test_an_unsupported_pattern_leaves_out_the_input_where_it_matches(outcome):
    unsupported = ["causal+low-logits"]
    result = outcome(unsupported=unsupported)
    assert result.outcome == "passed" and not set(LOW) & set(result.passed_inputs)
    assert set(LOW) < set(outcome("default", unsupported=unsupported).passed_inputs)


@pytest.mark.parametrize(
    ("entries", "left"),
    [
        ([{"when": "causal+low-logits|overflow"}], []),
        ([{"when": "overflow"}], LOW[:2]),
        ([{"when": "low-logits-extreme"}], LOW[::2]),
        ([{"when": "low-logits|overflow", "kinds": ["values"]}], LOW),
        ([{"case": "masks[causal]", "inputs": LOW[:1]}], LOW[1:]),
        ([{"case": "edges[low-logits]"}], LOW),
        ([{"when": "causal+low-logits|overflow", "arrays": ["dbias"]}], LOW),
        ([{"case": "core[default]"}], LOW),
    ],
    ids=[
        *("pattern", "narrow", "harder-input", "other-kind", "inputs"),
        *("case-of-that-input", "other-array", "other-case"),
    ],
)
def test_a_known_failure_excuses_the_inputs_that_it_covers(outcome, entries, left):
    result = outcome(known=[KnownFailure(reason="r", **entry) for entry in entries])
    assert [failed["input"] for failed in result.failed_inputs] == left
    assert result.outcome == ("failed" if left else "passed")
    assert list(result.excused_inputs) == [name for name in LOW if name not in left]


def test_an_entry_for_inputs_that_all_pass_is_stale(outcome):
    entry = KnownFailure(case="core[default]", inputs=LOW, reason="r")
    assert outcome("default", [entry]).kinds == ["now-passes"]


def test_an_entry_that_excuses_nothing_is_stale_beside_one_that_does(outcome):
    dead = KnownFailure(case="masks[causal]", kinds=["raised"], reason="r")
    live = KnownFailure(when="causal+low-logits|overflow", reason="r")
    assert outcome(known=[dead, live]).stale_entries == ["masks[causal]"]


def test_a_pattern_covers_no_size_but_its_own(start, attend):
    def function(q, k, v):
        return attend(q, k, v) * q.dtype.type(1 + (q.shape[-1] > 128))

    checker, cases = start(function)
    case = next(case for case in cases.values() if case.has("head-dim-160"))
    entry = KnownFailure(when="head-dim-256", reason="r")
    assert conclude(checker, case, [entry]).result.outcome == "failed"


def test_wrong_values_that_are_listed_excuse_no_nan_on_a_hard_input(start, attend):
    def function(q, k, v):
        return attend(q, k, v) * np.float32(np.nan if is_low(q, k) else 2)

    checker, cases = start(function)
    entry = KnownFailure(case="core[default]", kinds=["values"], reason="r")
    result = conclude(checker, cases["default"], [entry]).result
    assert [failed["input"] for failed in result.failed_inputs] == LOW
