"""The tests that the stored baseline counts, and whose ids are stored."""

import pytest

from pytest_attn_conformance import grouped


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("causal", [False, True])
def test_product(dtype, causal): ...


@grouped(
    dtype=["float32", "bfloat16", "float16"], size=[1, 7, 128], causal=[False, True], heads=[1, 4]
)
def test_grouped(dtype, size, causal, heads): ...
