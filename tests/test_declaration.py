"""A declaration reaches the plan however the function is wrapped, and leaves it usable."""

from functools import partial

import jax
import pytest

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.operators.attention.contract import OPERATOR

cudnn = attention_impl(backend="cudnn", dtypes=["bfloat16"])


@cudnn
def declared(q, k, v, block=8):
    return q


class OnCall:
    @cudnn
    def __call__(self, q, k, v):
        return q


@cudnn
class OnClass:
    def __call__(self, q, k, v):
        return q


FORMS = {
    "on __call__": OnCall(),
    "on the class": OnClass(),
    "jit of a partial": jax.jit(partial(declared, block=4)),
    "declared again": attention_impl(declared, head_dims=[64]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_promise_survives(form):
    assert OPERATOR.declared_on(FORMS[form])["backend"] == "cudnn"


def test_declaring_again_changes_only_the_new_function():
    again = attention_impl(declared, backend="none")
    assert [OPERATOR.declared_on(f)["backend"] for f in (again, declared)] == ["none", "cudnn"]


def test_the_methods_of_custom_vjp_and_jit_stay():
    function = cudnn(jax.custom_vjp(lambda x: x))
    function.defvjp(lambda x: (x, None), lambda _, g: (3 * g,))
    assert jax.grad(function)(1.0) == 3
    assert "main" in cudnn(jax.jit(lambda x: x)).lower(1.0).as_text()


def test_a_list_may_be_given_as_an_iterator():
    declare = attention_impl(unsupported=iter(["gqa"]))
    for function in (declare(lambda q, k, v: q), declare(declared)):
        assert OPERATOR.declared_on(function)["unsupported"] == ("gqa",)
