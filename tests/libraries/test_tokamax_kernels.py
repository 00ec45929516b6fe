"""tokamax's Mosaic kernels are right, and ask much of the device."""

import pytest
from absl import flags

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for

tokamax = pytest.importorskip("tokamax", "0.0.18")


@attention_impl(backend="pallas", dtypes=["bfloat16"], seq_multiple=128, head_dims=[64])
def mosaic(query, key, value):
    flags.FLAGS.mark_as_parsed()
    return tokamax.dot_product_attention(query, key, value, implementation="mosaic")


@pytest.mark.parametrize(("chip", "lowered"), [("tpu-v5e", False), ("h100", True), ("a100", True)])
def test_mosaic(chip, lowered):
    settings = Settings(target=chip, level="smoke")
    suite = suite_for(operator_named("attention"), "mosaic", mosaic, settings)
    verdict = checker_for(suite, settings).verdict(suite.plan.cases[0])
    assert not verdict.findings
    assert (verdict.fused, verdict.lowered) == (True, lowered)
    assert (verdict.ratio is None) == lowered
