"""The oracles' gradients against finite differences, and their values against worked examples."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pytest_attn_conformance.implementations import jax_nn, lstm_reference, reference

from pytest_attn_conformance.core import judge
from pytest_attn_conformance.core.call import Expected
from pytest_attn_conformance.core.expected import expected_of
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for
from pytest_attn_conformance.operators.attention import oracle as attention
from pytest_attn_conformance.operators.attention.bounds import batched, plain
from pytest_attn_conformance.operators.attention.reading import Reading
from pytest_attn_conformance.operators.attention.visibility import visible
from pytest_attn_conformance.operators.lstm import oracle as lstm

FUNCTIONS = {"attention": reference.attention, "lstm": lstm_reference.lstm}


def small_workloads(name):
    registration = operator_named(name)
    checker = checker_for(
        suite_for(registration, "reference", FUNCTIONS[name], Settings()), Settings()
    )
    for case in checker.suite.plan.cases:
        if checker.suite.sizes(case)["T"] * checker.suite.sizes(case).get("S", 100) < 1000:
            yield case, checker.workload(case), checker.precision(case)


def attention_answers(call):
    arrays, cotangent = batched(call := plain(replace(call, sample={})))
    if call.options.get("dropout_rate"):
        keep = np.random.RandomState(0).uniform(size=arrays["key"].shape[1]) > 0.3
        call = call.with_reading(keep=keep)
    return attention.answers(attention.solve(arrays, call.options, cotangent, call.reading), arrays)


ANSWERS = {
    "attention": attention_answers,
    "lstm": lambda call: lstm.solve(call.arrays, call.options, call.cotangents),
}


def gradient_errors(answers, call):
    """For each array, the relative error of its gradient along a random direction."""
    exact, stream, step = answers(call), np.random.RandomState(1), 1e-6
    for name in (name for name in call.differentiable if name != "alibi_slopes"):
        x = call.arrays[name].astype(np.float64)
        direction = stream.standard_normal(x.shape)
        losses = []
        for sign in (1, -1):
            moved = answers(
                replace(call, arrays={**call.arrays, name: x + sign * step * direction})
            )
            losses.append(
                sum((moved[r] * c.astype(float)).sum() for r, c in call.cotangents.items())
            )
        analytic = exact[f"d{name}"] * direction
        yield abs((losses[0] - losses[1]) / (2 * step) - analytic.sum()) / (
            1 + np.linalg.norm(analytic)
        )


@pytest.mark.parametrize("name", ANSWERS)
def test_gradients_match_finite_differences_in_every_small_case(name):
    errors = {
        case.id: max(gradient_errors(ANSWERS[name], p.calls[0]))
        for case, p, _ in small_workloads(name)
    }
    assert len(errors) > 40
    assert {case: error for case, error in errors.items() if not error < 1e-5} == {}


def test_finite_differences_notice_a_wrong_gradient():
    def off(call):
        return (exact := attention_answers(call)) | {"dkey": 1.01 * exact["dkey"]}

    _, workload, _ = next(small_workloads("attention"))
    assert max(gradient_errors(off, workload.calls[0])) > 1e-3


def test_softcap_after_the_bias_has_its_own_gradient():
    call = next(p for case, p, _ in small_workloads("attention") if case.has("softcap+bias")).calls[
        0
    ]
    after = call.with_reading(softcap_after_bias=True)
    assert max(gradient_errors(attention_answers, after)) < 1e-5
    assert not np.allclose(attention_answers(after)["output"], attention_answers(call)["output"])


def test_attention_on_a_worked_example():
    """Logits 0 and ln 3 weigh the values 4 and 8 by a quarter and three quarters."""
    column = {"query": [1, 1], "key": [0, np.log(3)], "value": [4, 8]}
    arrays = {name: np.reshape(x, (1, 2, 1, 1)) for name, x in column.items()}
    answers = attention.answers(
        attention.solve(arrays, {"is_causal": True}, arrays["query"], Reading()), arrays
    )
    np.testing.assert_allclose(answers["output"].ravel(), [4, 7])
    np.testing.assert_allclose(answers["residual"].ravel(), [0, np.log(4)])


def test_lstm_on_a_worked_example():
    """The bias opens i to 3/4, f to 1/2 and o to 1/4; the second row has length 0."""
    arrays = {
        "x": np.zeros((2, 1, 1)),
        "h0": np.full((2, 1), 0.5),
        "c0": np.full((2, 1), 2.0),
        "kernel": np.zeros((1, 4)),
        "recurrent_kernel": np.zeros((1, 4)),
        "bias": np.array([np.log(3), 0, np.arctanh(0.4), -np.log(3)]),
        "seq_lengths": np.array([1, 0]),
    }
    answers = lstm.solve(arrays, {}, {"y": arrays["x"], "h_n": arrays["h0"], "c_n": arrays["c0"]})
    np.testing.assert_allclose(answers["c_n"].ravel(), [1.3, 2.0])
    np.testing.assert_allclose(answers["h_n"].ravel(), [np.tanh(1.3) / 4, 0.5])


@pytest.mark.parametrize("name", ANSWERS)
def test_no_bound_is_so_wide_that_a_tenth_too_much_passes(name):
    """Or a seventh, for a state's, a weight's or a sink's gradient: those sum many roundings.
    So does that of an array which mapped calls share, whose bounds add up. An array of at most 20
    numbers gets a seventh too, since all of so few may happen to cancel.

    A sum over hundreds of examples or dozens of heads mostly cancels, and gets a quarter, as
    does the lone number that is the gradient of one head's sink. Where
    no query sees two keys, a logit's gradient is zero but for what a sink leaves, and is left out.
    """
    tight, checked = {"output", "dquery", "dkey", "dvalue", "dbias", "y", "dx"}, Counter()
    shared = {"dkey", "dvalue", "dbias", "dkernel", "drecurrent_kernel"}
    for case, workload, precision in small_workloads(name):
        call = workload.calls[0]
        unmapped = {
            f"d{n}" for n, axis in workload.in_axes.items() if axis is None and case.has("vmap")
        }
        keys = (
            visible(batched(call)[0], call.reading.aligned(call.options))
            if case.has("sinks")
            else None
        )
        lonely = (
            {"dquery", "dkey", "dbias"} if keys is not None and keys.sum(-1).max() < 2 else set()
        )
        for result, expected in expected_of(workload, precision).items():
            # No factor shows on an answer that is zero, as dquery is with one key, or that
            # underflows, as beside a sink that takes all the weight.
            if abs(expected.want).max() > 1e-38 and result not in lonely:
                summed = case.has("batched-many|mqa-large") and result in shared
                summed |= result == "dsinks" and expected.want.size == 1
                many = np.count_nonzero(expected.want) > 20
                too_much = expected.want * (
                    1 + 1 / (4 if summed else 10 if many and result in tight - unmapped else 7)
                )
                assert judge.ratios(too_much, expected).max() > 1, (case.id, result)
                checked[result] += 1
    assert min(checked[result] for result in tight & checked.keys()) >= 30


def test_the_judge_asks_only_what_the_bound_says():
    expected = Expected(np.ones(5), np.array([0.1, 0.1, np.inf, np.inf, np.nan]))
    ratios = judge.ratios(np.array([1.05, np.nan, 99, np.inf, np.nan]), expected)
    np.testing.assert_allclose(ratios, [0.5, np.inf, 0, np.inf, 0])


@pytest.mark.parametrize("function", [reference.attention, jax_nn.cudnn], ids=["all", "cudnn"])
def test_no_case_hides_every_key(function):
    """Such a case would pass whatever the function did."""
    checker = checker_for(
        suite_for(operator_named("attention"), "mine", function, Settings()), Settings()
    )

    def sees_a_key(call):
        return visible(batched(call)[0], call.reading.aligned(call.options)).any()

    cases = checker.suite.plan.cases
    assert [
        case.id for case in cases if not any(map(sees_a_key, checker.workload(case).calls))
    ] == []
