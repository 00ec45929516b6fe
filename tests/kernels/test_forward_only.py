"""A kernel with no backward pass, or with only some gradients."""

import jax
import pytest
from jax.nn import dot_product_attention as right
from pytest_attn_conformance.implementations import lstm_reference

from pytest_attn_conformance import KnownFailure, attention_impl, lstm_impl
from pytest_attn_conformance.errors import SetupError

CUDNN = {"backend": "cudnn", "dtypes": ["bfloat16"]}


def fused_forward(q, k, v):
    return jax.lax.stop_gradient(right(q, k, v, implementation="cudnn"))


def looping(q, k, v):
    return jax.lax.while_loop(lambda x: x[0] < 1, lambda x: (1, right(q, k, v)), (0, q))[1]


def constant_bias(q, k, v, bias=None):
    return right(q, k, v, jax.lax.stop_gradient(bias))


def test_a_fused_forward_pass_is_enough_once_that_is_declared(checked):
    undeclared = checked(attention_impl(fused_forward, **CUDNN))["default"]
    assert "fell-back" in undeclared.kinds and "gradients=False" in undeclared.hint

    run = checked(attention_impl(fused_forward, **CUDNN, gradients=False))
    assert (run["default"].outcome, run["vmap-grad"].outcome) == ("passed", "passed")
    assert "gradients: not checked" in run.summary
    assert "cudnn did the work, forward, in 2 of the 2" in run.summary


def test_values_and_the_forward_kernel_are_still_checked(checked):
    halved = attention_impl(lambda q, k, v: fused_forward(q, k, v) / 2, **CUDNN, gradients=False)
    assert checked(halved)["default"].kinds == ["values"]
    plain = attention_impl(lambda q, k, v: right(q, k, v), **CUDNN, gradients=False)
    assert checked(plain)["default"].kinds == ["fell-back"]


def test_what_cannot_be_differentiated_is_told_the_declaration(checked):
    assert "gradients=False" in checked(looping)["default"].hint
    assert checked(looping, forward_only=True)["default"].outcome == "passed"


def test_the_flag_does_not_make_an_entry_about_gradients_stale(checked):
    known = [KnownFailure(case="masks[causal]", kinds=["gradient"], reason="dq is wrong")]
    assert checked(right, known=known, forward_only=True)["causal"].outcome == "passed"
    assert checked(right, known=known)["causal"].kinds == ["now-passes"]


def test_only_the_named_gradients_are_checked(checked):
    run = checked(attention_impl(constant_bias, gradients=["query", "key", "value"]))
    assert run["bias-full"].outcome == "passed"
    assert "gradients: checked only for query, key, value" in run.summary
    only_bias = checked(attention_impl(constant_bias, gradients=["bias"]))
    assert only_bias["bias-full"].message.startswith("dbias differs")


def test_a_name_stands_for_the_weights_of_every_layer(checked):
    run = checked(lstm_impl(lstm_reference.lstm, gradients=["kernel"]), operator="lstm")
    workload = run.checker.workload(run.cases["stacked-three"])
    assert workload.differentiable == ("kernel_0", "kernel_1", "kernel_2")


@pytest.mark.parametrize(
    ("gradients", "message"), [(["qeury"], "Did you mean 'query'"), ("query", "takes a list")]
)
def test_bad_declarations(gradients, message):
    with pytest.raises(SetupError, match=message):
        attention_impl(right, gradients=gradients)
