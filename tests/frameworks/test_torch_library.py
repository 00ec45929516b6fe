"""`check`, the assertions and the `sdpa` convention, with torch tensors."""

import subprocess
import sys

import pytest

from pytest_attn_conformance import assert_attention_close, attention_impl, check

torch = pytest.importorskip("torch")
sdpa = torch.nn.functional.scaled_dot_product_attention


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_that_are_still_in_their_graph(dtype):
    generator = torch.Generator().manual_seed(0)
    shape, dtype = (4, 2, 3, 40, 16), getattr(torch, dtype)
    *operands, cotangent = torch.randn(shape, generator=generator).to(dtype)
    q, k, v = (x.requires_grad_() for x in operands)
    output = sdpa(q, k, v, is_causal=True)
    output.backward(cotangent)
    keywords = {"layout": "BNTH", "is_causal": True, "cotangent": cotangent}
    gradients = {"query": q.grad, "key": k.grad, "value": v.grad}
    assert_attention_close(output, q, k, v, **keywords, gradients=gradients)
    with pytest.raises(AssertionError, match="dkey is 4 times too large"):
        assert_attention_close(output, q, k, v, **keywords, gradients={"key": 4 * k.grad})


def test_a_function_may_take_only_some_of_the_conventions_keywords():
    @attention_impl(convention="sdpa", dtypes=["bfloat16"])
    def no_mask(query, key, value, attn_mask=None):
        return sdpa(query, key, value)

    result = check(no_mask, cases=["core[default]", "masks[mask-2d]"], input="ordinary")
    assert "1 passed, 1 failed" in str(result) and "mask is ignored" in result.failures[0].message
    with pytest.raises(ValueError, match="Is it claimed"):
        check(no_mask, cases=["transforms[gqa]"])


def test_check_loads_neither_pytest_nor_jax():
    script = """
import sys
from pytest_attn_conformance import check
assert check("torch", cases=["core[default]"], input="ordinary").ok
assert not {"pytest", "jax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
