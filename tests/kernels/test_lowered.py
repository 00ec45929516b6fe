"""Kernels that lower for the target and cannot run here."""

import json

import jax
import jax.numpy as jnp
import pytest
from jax.extend import core
from jax.interpreters import mlir
from jax.nn import dot_product_attention as right

from pytest_attn_conformance import assert_fused, attention_impl, uses_cudnn_backend
from pytest_attn_conformance.core.record import Run
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.report import html_report, json_report, markdown_report

pytestmark = pytest.mark.jax_version


def ffi(name, like, *operands):
    types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), like)
    return jax.ffi.ffi_call(name, types, vmap_method="sequential")(*operands)


def with_backward(backward):
    @jax.custom_vjp
    def function(q, k, v):
        return ffi("Mha_fwd", q, q, k, v)

    function.defvjp(lambda *x: (function(*x), x), backward)
    return lambda q, k, v: function(q, k, v)


cuda = with_backward(lambda x, d_out: tuple(ffi("Mha_bwd", x, *x, d_out)))
plain_backward = with_backward(lambda x, d_out: jax.vjp(right, *x)[1](d_out))

own_p = core.Primitive("own_attention")
own_p.def_abstract_eval(lambda q, k, v: q)
mlir.register_lowering(own_p, jax.ffi.ffi_lowering("triton_kernel_call"), platform="cuda")


def test_it_is_unsupported_and_green_only_when_that_is_accepted(checked):
    run = checked(attention_impl(cuda, backend="Mha"))
    for name in ("default", "eager", "vmap-all", "remat"):
        assert (run[name].outcome, run.results[-1].fused) == ("unsupported", True)
    assert "has no implementation for the CPU" in run.summary
    assert run.record.checked_nothing and "--attn-require=lowered" in run.summary

    accepted = checked(attention_impl(cuda, backend="Mha_fwd|Mha_bwd"), require="lowered")
    assert accepted["default"].lowered and not accepted.record.checked_nothing
    assert "WARNING" in accepted.summary and "did the work" not in accepted.summary
    whole = Run("standard", 0, True, [accepted.record])
    (suite,) = json.loads(json_report.render(whole))["suites"]
    assert (suite["evidence"], suite["counts"]["passed"]) == ("lowered", 0)
    for page in (html_report.render(whole), markdown_report.render(whole)):
        assert "no value checked" in page and "simulated" not in page


def test_passing_cases_do_not_hide_those_that_only_lower(checked):
    def dispatcher(q, k, v):
        return right(q, k, v) if q.dtype == "float32" else cuda(q, k, v)

    run = checked(attention_impl(dispatcher, target="h100"), input="ordinary")
    assert (run["default"].outcome, run["bfloat16"].outcome) == ("passed", "unsupported")
    assert run.record.evidence == "lowered" and run.record.checked_nothing


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (plain_backward, "fell-back", "no backward Mha kernel"),
        (lambda q, k, v: right(q, k, v) + 0 * cuda(q, k, v), "fell-back", "no forward Mha kernel"),
        (lambda q, k, v: cuda(q, k, v).astype("float16"), "dtype", "float16"),
        (lambda q, k, v: cuda(q, k, v)[:, 1:], "shape", "output"),
    ],
    ids=["plain-backward", "unused", "dtype", "shape"],
)
def test_what_can_be_checked_still_fails(checked, function, kind, message):
    result = checked(attention_impl(function, backend="Mha"), require="lowered")["default"]
    assert result.kinds == [kind] and message in result.message


def test_a_wrong_name_is_answered_with_the_programs_own(checked):
    result = checked(attention_impl(cuda, backend="flash_mha"))["default"]
    assert "its custom calls: Mha_fwd, Mha_bwd" in result.message
    with pytest.raises(SetupError, match="Did you mean 'cudnn'"):
        attention_impl(cuda, backend="cudn")


def test_a_librarys_own_primitive_must_lower_for_the_target(checked):
    own = attention_impl(
        lambda q, k, v: own_p.bind(q, k, v), backend="triton_kernel_call", gradients=False
    )
    result = checked(own)["default"]
    assert (result.lowered, result.fused) == (True, True)
    assert "not found for platform tpu" in checked(own, target="tpu-v5e")["default"].message


def test_on_the_cpu_it_is_the_functions_failure(checked):
    result = checked(cuda)["default"]
    assert result.kinds == ["raised"] and "backend=" in result.hint


def test_a_call_that_only_lowers_is_not_refused(checked):
    run = checked(attention_impl(cuda, backend="Mha", refuses=["float16"]))
    assert run["float16+refused"].kinds == ["not-refused"]


def test_the_kernel_check_of_a_whole_model():
    x = jnp.ones((1, 8, 2, 16), "bfloat16")

    def loss(x, attention=cuda):
        y = attention(x, x, x)
        return attention(y, y, y).sum()

    report = str(assert_fused(jax.value_and_grad(loss), x, backend="Mha", layers=2))
    assert "both ways" in report and "no value checked" in report
    with pytest.raises(AssertionError, match="none backward"):
        assert_fused(jax.value_and_grad(lambda x: loss(x, plain_backward)), x, backend="Mha")
    assert uses_cudnn_backend(lambda x: ffi("norm", x, right(x, x, x, implementation="cudnn")), x)
