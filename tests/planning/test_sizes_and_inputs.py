"""The plan's hard inputs and classes of sizes."""

from itertools import combinations, product

import jax
import numpy as np
import pytest
from pytest_attn_conformance.implementations import lstm_reference, reference

from benchmarks.detection.trials import checker, runs_of
from pytest_attn_conformance import attention_impl

JAX_NN = jax.nn.dot_product_attention


def sizes_of(operator, function):
    suite = checker(operator, function).suite
    return [{**suite.sizes(case), "dtype": case["dtype"]} for case in suite.plan.cases]


def test_the_inputs_are_many_times_the_cases():
    attention = checker("attention", JAX_NN).suite
    assert len(runs_of(attention)) >= 5 * len(attention.plan.cases)
    assert len(runs_of(checker("lstm", lstm_reference.lstm).suite)) >= 300


def test_each_class_of_size_meets_each_half_precision_dtype():
    classes = [
        lambda s: s["T"] == 1,
        lambda s: s["T"] % 128 == 0,
        lambda s: s["T"] > 64 and s["T"] % 64,
        lambda s: s["S"] % 128 == 0,
        lambda s: 1000 < s["S"] < 10_000,
        lambda s: s["S"] > 10_000,
        *(lambda s, H=H: s["H"] == H for H in (64, 96, 192, 256)),
        lambda s: s["N"] // s["K"] in (3, 5, 6, 7, 12),
        lambda s: s["N"] // s["K"] in (8, 16, 48),
        lambda s: s["B"] * s["N"] >= 200,
    ]
    sizes = sizes_of("attention", JAX_NN)
    for dtype, (index, holds) in product(("bfloat16", "float16"), enumerate(classes)):
        assert any(holds(s) for s in sizes if s["dtype"] == dtype), (dtype, index)
    for a, b in combinations((classes[0], classes[4], classes[8]), 2):
        assert any(a(s) and b(s) for s in sizes)


@pytest.mark.parametrize(
    ("operator", "function"),
    [("attention", JAX_NN), ("lstm", lstm_reference.lstm)],
    ids=["attention", "lstm"],
)
def test_some_case_has_more_than_65536_tokens(operator, function):
    assert max(s["B"] * s["T"] for s in sizes_of(operator, function)) > 65_536


def test_a_limit_that_was_declared_by_an_earlier_value_binds_the_sizes_like_it():
    narrow = attention_impl(JAX_NN, unsupported=["head-dim-256", "wide-long|wide-decode-long"])
    sizes = sizes_of("attention", narrow)
    assert max(s["H"] for s in sizes) == 128
    assert max(s["S"] for s in sizes if s["T"] < s["S"]) < 1000


def test_hard_inputs_are_finite_and_an_unmapped_array_is_the_same_in_every_mapped_call():
    base = checker("attention", reference.attention)
    runs = [run for run in runs_of(base.suite) if run.group == "pairs" and run.has("vmap")]
    for run in (run for run in runs if not run.has("square-blocks|nan-padding")):
        workload = base.workload(run)
        for name, first in workload.calls[0].arrays.items():
            assert np.isfinite(first).all() or (name == "bias" and run.has("infinite-bias"))
            if workload.in_axes[name] is None:
                assert np.array_equal(first, workload.calls[-1].arrays[name]), (run.name, name)
    assert len(runs) > 100


def test_logits_that_may_be_rounded_get_no_input_that_would_leave_them_no_digit():
    def added(**claims):
        suite = checker("attention", attention_impl(JAX_NN, **claims)).suite
        return {(run["dtype"], run["data"]) for run in runs_of(suite) if run.extra}

    lost = added() - added(loose=["logits"])
    assert ("bfloat16", "huge-bias") in lost
    assert "float32" not in dict(lost)
