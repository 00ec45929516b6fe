"""A float32 sum passes in any order and at any length. One in half precision does not."""

import numpy as np
import pytest

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.precision import FLOAT32, SAFETY
from pytest_attn_conformance.operators.rounding import Rounding

ORDERS = {"given": lambda x: x, "rising": lambda x: np.sort(x, axis=0)}


def one_by_one(order="given", dtype="f4"):
    def total(x):
        return np.cumsum(ORDERS[order](x), axis=0, dtype=dtype)[-1].astype("f4")

    def function(q, k, v, scale=None):
        k, v = (x.repeat(q.shape[2] // x.shape[2], 2) for x in (k, v))
        logits = np.einsum("btnh,bsnh->sbtn", q, k)[..., None]
        logits *= q.shape[-1] ** -0.5 if scale is None else scale
        weights = np.exp(logits - logits.max(0))
        return total(weights * v.swapaxes(0, 1)[:, :, None]) / total(weights)

    return function


def declared(function, **more):
    return attention_impl(function, framework="numpy", dtypes=["float32"], **more)


@pytest.mark.parametrize("order", ORDERS)
def test_equal_weights_on_large_values(checked, order):
    function = declared(one_by_one(order), seq_multiple=128, head_dims=[128], heads=[(1, 1)])
    assert checked(function, input="overflow")["scale-zero"].outcome == "passed"


@pytest.mark.parametrize(
    ("order", "dtype", "outcome"),
    [("given", "f4", "passed"), ("rising", "f4", "passed"), ("given", "f2", "failed")],
)
def test_tens_of_thousands_of_keys(checked, order, dtype, outcome):
    shape = dict(B=1, T=1, S=33000, N=1, K=1, H=8)
    run = checked(declared(one_by_one(order, dtype), shapes=[shape]))
    (name,) = run.named("wide-b1")
    assert run[name].outcome == outcome


@pytest.mark.parametrize("terms", [4, 544, 100_000])
def test_the_lstms_sums_of_equal_terms(terms):
    def bound(_, size):
        return SAFETY * FLOAT32 * size / 3**0.5

    rounding, ones = Rounding(bound, accumulator=1.0), np.ones((terms, 1))
    values = np.broadcast_to(np.linspace(1, 2, 64, dtype="f4"), (terms, 64))
    error = abs(np.cumsum(values, 0, dtype="f4")[-1] - values.sum(0, dtype="f8"))
    assert (error <= rounding.dot(ones.T, values.astype("f8"))).all()
    assert (error <= rounding.summed([ones], [values.astype("f8")])).all()
