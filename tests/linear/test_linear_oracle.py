"""The oracle of linear attention, its bounds, and the assertion on arrays that users have."""

import re
import tracemalloc
from itertools import product

import numpy as np
import pytest
from linear_kernels import planted

from pytest_attn_conformance import assert_linear_attention_close
from pytest_attn_conformance.core import pieces
from pytest_attn_conformance.core.call import Call
from pytest_attn_conformance.core.precision import Precision
from pytest_attn_conformance.operators.linear.answers import Reading, answers
from pytest_attn_conformance.operators.linear.sizes import sample

FLOAT32 = Precision.of("float32", 0)
EVERYTHING = (
    "tokens-7+dims-24x40+gqa+decay-channel+beta+initial-state+normalized+scale-custom+packed"
)


def call_of(checked, case):
    run = checked(planted(), "linear")
    return run.checker.workload(run.cases[case]).calls[0]


def assert_close(call, results=None, **changes):
    given = {**call.arrays, **call.options}
    assert_linear_attention_close(results or planted()(**given), **given | changes)


@pytest.mark.parametrize(
    "case", [EVERYTHING, "tokens-7+mqa+decay-head+initial-state+packed+empty-sequences"]
)
def test_the_gradients_are_those_of_finite_differences(checked, case):
    call, random = call_of(checked, case), np.random.default_rng(0)

    def loss(name, step):
        found = answers(call.with_arrays(**{name: call.arrays[name] + step}), FLOAT32)
        return sum((found[result].want * x).sum() for result, x in call.cotangents.items())

    for name in call.differentiable:
        step = 1e-6 * random.standard_normal(call.arrays[name].shape)
        slope = (answers(call, FLOAT32)[f"d{name}"].want * step).sum()
        assert (loss(name, step) - loss(name, -step)) / 2 == pytest.approx(slope, rel=1e-5), name


def test_a_bound_does_not_grow_with_the_length_where_the_delta_rule_forgets(checked):
    call = call_of(checked, "bfloat16+tokens-1100+beta+batch-of-one")
    output = answers(call, Precision.of("bfloat16", 0))["output"]
    early, late = (np.median(output.bound[:, t : t + 100]) for t in (300, 1000))
    assert late < 1.2 * early < output.want.std() / 3


def test_the_oracle_holds_no_state_for_every_token():
    T, K, V = 400, 64, 512
    arrays = {"query": np.ones((1, T, 1, K)), "key": np.ones((1, T, 1, K)) / 8}
    arrays |= {"value": np.ones((1, T, 1, V)), "beta": np.ones((1, T, 1))}
    cotangents = {"output": arrays["value"], "final_state": np.ones((1, 1, K, V))}
    tracemalloc.start()
    answers(Call(arrays, {}, cotangents, dict.fromkeys(cotangents), {}, Reading()), FLOAT32)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * T * K * V / 2


def test_the_assertion_passes_right_arrays_and_names_a_wrong_gradient(checked):
    call = call_of(checked, EVERYTHING)
    right = {n: answers(call, FLOAT32)[f"d{n}"].want.astype("f4") for n in call.differentiable}
    cotangent = tuple(call.cotangents.values())
    assert_close(call, cotangent=cotangent, gradients=right)
    for name in right:
        with pytest.raises(AssertionError, match=f"d{name} is 1.01 times too large"):
            assert_close(call, cotangent=cotangent, gradients={name: 1.01 * right[name]})


def test_a_large_call_is_judged_on_some_heads_and_says_so(checked, monkeypatch):
    monkeypatch.setattr(pieces, "WHOLE_UP_TO", 1e5)
    monkeypatch.setattr(pieces, "BUDGET", 4e6)
    call = call_of(checked, "tokens-7+gqa-many+beta")
    right = {"key": answers(call, FLOAT32)["dkey"].want.astype("f4")}
    with pytest.warns(UserWarning, match="checked on a sample"):
        assert_close(call, cotangent=tuple(call.cotangents.values()), gradients=right)
    with pytest.raises(AssertionError, match="output differs"):
        assert_close(call, planted("tiled heads")(**call.arrays))


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("log_decay", np.exp, "want at most 0, since it is the decay's logarithm"),
        ("log_decay", lambda x: x[..., :3], "want [B=1,T=35,M=6,K=24]"),
        ("beta", lambda x: 2 * x, "want 0 to 1"),
        ("value", lambda x: x[:, :, :5], "the 2 key heads do not divide the 5 value heads"),
        ("initial_state", lambda x: x.swapaxes(2, 3), "want [S=5,M=6,K=24,V=40]"),
        ("starts", lambda x: x + 1, "want numbers that rise from 0"),
        ("starts", lambda x: x[:-1], "the last of them T=35"),
        ("normalize_qk", lambda x: False, "Give keys of length 1, or normalize_qk=True"),
    ],
)
def test_arrays_that_break_the_contract_are_refused(checked, name, change, said):
    call = call_of(checked, EVERYTHING)
    with pytest.raises(ValueError, match=re.escape(said)):
        assert_close(call, **{name: change({**call.arrays, **call.options}[name])})


def test_an_outlier_channel_does_not_hide_the_others(checked):
    call = call_of(checked, "bfloat16+decay-head+beta")
    outlier = np.where(np.arange(16) == 3, 300, 1).astype("bfloat16")
    call = call.with_arrays(value=call.arrays["value"] * outlier)
    output, state = planted()(**call.arrays)
    assert_close(call, (output, state))
    output[..., 5] = 0
    with pytest.raises(AssertionError, match=r"output differs: [4-9]\d\d of"):
        assert_close(call, (output, state))


def test_the_least_sample_has_a_head_that_shows_the_wrong_grouping():
    for N, G in product(range(2, 9), repeat=2):
        heads = sample({"B": 1, "T": 9, "N": N, "M": N * G, "K": 8, "V": 8}, 0)["M"]
        assert len(heads) == 2
        assert (heads % N != heads // G).any()
