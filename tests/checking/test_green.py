"""A green run means that the function was checked: what it computed, and what it promised."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pytest_attn_conformance import Unsupported, attention_impl
from pytest_attn_conformance.core.outcome import conclude
from pytest_attn_conformance.errors import NotModelled, SetupError


def throw(error):
    raise error


@pytest.mark.parametrize(("factor", "outcome"), [(1, "unsupported"), (2, "failed")])
def test_a_forward_pass_is_judged_although_the_backward_pass_declines(checked, factor, outcome):
    @jax.custom_vjp
    def function(q, k, v):
        return factor * jax.nn.dot_product_attention(q, k, v)

    function.defvjp(lambda *x: (function(*x), None), lambda *_: throw(Unsupported("forward only")))
    result = checked(function)["default"]
    assert (result.outcome, result.kinds) == (outcome, ["values"] * (factor - 1))
    assert result.declined_inputs["ordinary"] == "forward only"


def test_a_fault_on_a_hard_input_shows_although_the_backward_pass_declines(start, attend):
    def function(q, k, v):
        return attend(q, k, v) * q.dtype.type(1 + (v.mean() > 100))

    checker, cases = start(function, lambda *_: throw(Unsupported("forward only")))
    assert conclude(checker, cases["default"], []).result.input == "overflow"


def test_declined_inputs_are_counted_and_shown_with_their_reason(checked, attend):
    def function(q, k, v):
        return throw(Unsupported("too low")) if q[..., 0].max() < -10 else attend(q, k, v)

    run = checked(attention_impl(function, framework="numpy"))
    assert (run["default"].outcome, len(run.results[0].declined_inputs)) == ("passed", 3)
    assert "3 inputs declined in cases that ran: too low" in run.summary


@pytest.mark.parametrize(("require", "alert"), [(None, "ERROR"), ("lowered", "WARNING")])
def test_an_option_that_this_machine_cannot_run_fails_the_run(checked, attend, require, alert):
    def function(q, k, v, is_causal=False):
        return throw(NotModelled("it needs a GPU")) if is_causal else attend(q, k, v)

    declared = attention_impl(function, framework="numpy", unsupported=["unbatched|gqa|wide-long"])
    run = checked(declared, level="smoke", require=require)
    assert {run[name].outcome for name in run.cases} == {"passed", "unsupported"}
    assert f"{alert}: attention[mine] got is_causal in no case that can run here" in run.summary
    assert bool(run.record.checked_nothing) is (require is None)


@pytest.mark.parametrize("framework", ["jax", "numpy"])
def test_the_cpu_is_no_device(checked, attend, framework):
    with pytest.raises(SetupError, match="means an accelerator"):
        checked(attention_impl(attend, framework=framework), require="device", target="cpu")


def test_strict_floating_point_errors_of_the_hosts_are_no_fault(checked, attend):
    with np.errstate(all="raise"):
        assert checked(attention_impl(attend, framework="numpy"))["causal"].outcome == "passed"
        assert np.geterr()["under"] == "raise"


@pytest.mark.jax_version
def test_the_compiler_skips_no_rounding_that_the_function_asks_for(checked):
    def function(q, k, v):
        logits = jnp.einsum("btnh,bsnh->bnts", q, k, preferred_element_type="f4") / 32**0.5
        top = jax.lax.stop_gradient(logits.max(-1, keepdims=True))
        rounded = ((logits - top).astype(q.dtype) + 100).astype("f4")
        return jnp.einsum("bnts,bsnh->btnh", jax.nn.softmax(rounded), v).astype(q.dtype)

    assert "values" in checked(function, input="ordinary")["bfloat16"].kinds


def test_a_kernel_that_gives_only_nan_on_an_input_is_not_said_to_fall_back(checked):
    @attention_impl(backend="cudnn", dtypes=["bfloat16"])
    def function(q, k, v):
        output = jax.nn.dot_product_attention(q, k, v, implementation="cudnn")
        return output * jnp.where(q[..., 0].max() < -10, jnp.nan, 1).astype(q.dtype)

    result = checked(function, input="low-logits")["default"]
    assert (result.kinds, result.fused) == (["not-finite"], True)
