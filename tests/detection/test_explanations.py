"""What is said of a wrong result: the keys that each query saw, and the plain statements."""

import jax
import numpy as np
import pytest

from benchmarks.detection.attention_model import FLASH
from benchmarks.detection.steps import zero
from pytest_attn_conformance.core.call import Expected
from pytest_attn_conformance.core.statements import multiples
from pytest_attn_conformance.report import keys_picture

CLAIMS = ("bias", "is_causal")
CORRECT = FLASH.function(claims=CLAIMS)


@pytest.fixture
def diagnose(caught):
    def run(case, **overrides):
        faulty = FLASH.but(**overrides).function(claims=CLAIMS)
        return caught("attention", CORRECT, faulty, case).diagnosis

    return run


def test_the_keys_that_the_output_saw(diagnose):
    seen = diagnose("causal", past=lambda x, s: x | (s.row == 3)).keys_seen
    assert seen.sentence == "query 3 saw keys 0-13, and should see 0-3"
    assert keys_picture.text(seen)[1:4] == [
        "  query 2  ###...........",
        "  query 3  ####++++++++++",
        "  query 4  #####.........",
    ]


def test_a_single_key_does_not_read_as_a_count(diagnose):
    seen = diagnose("causal", past=lambda x, s: x | (s.row == 0)).keys_seen
    assert seen.sentence == "query 0 saw keys 0-13, and should see only key 0"


def test_keys_past_the_value_dim_are_read_too(diagnose):
    seen = diagnose("square-blocks", seen=lambda x, s: x & (s.col < 128)).keys_seen
    assert seen.sentence == "query 0 saw keys 0-127, and should see 0-135"


@pytest.mark.parametrize(
    ("overrides", "array"),
    [
        ({"seen_again": lambda x, s: x & (s.col != 2)}, "dvalue"),
        ({"d_scores": lambda x, s: x * (s.col != 2)}, "dquery"),
    ],
    ids=["dvalue", "dquery"],
)
def test_the_keys_that_the_backward_pass_saw(diagnose, overrides, array):
    seen = diagnose("default", **overrides).keys_seen
    assert seen.sentence == "in the backward pass, query 0 saw keys 0-1, 3-13, and should see 0-13"
    assert array in seen.title


@pytest.mark.parametrize(
    "overrides",
    [
        {"scores": lambda x, s: x * 1.1},
        {"v": lambda x, s: np.roll(x, 1, axis=2)},
        {"dq": lambda x, s: np.roll(x, 1, axis=-1)},
    ],
    ids=["scale", "values", "gradient"],
)
def test_no_pattern_is_drawn_when_it_is_not_the_fault(diagnose, overrides):
    assert diagnose("causal", **overrides).keys_seen is None


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ({"d_bias": zero}, "dbias is all zero"),
        ({"dq": lambda x, s: x * 8}, "dquery is 8 times too large"),
        ({"dv": lambda x, s: -x}, "dvalue has the wrong sign"),
        (
            {"dk": lambda x, s: x + (s.col.T >= s.S - 8)},
            "in dkey, only the last 8 keys, from 6 on, are wrong",
        ),
        ({"dq": lambda x, s: x * (s.row != 4)}, "the wrong rows of dquery are all zero"),
    ],
    ids=["zero", "factor", "sign", "stretch", "rows"],
)
def test_plain_statements(diagnose, overrides, said):
    found = diagnose("bias-full", **overrides)
    assert said in (found.misreading, *found.statements)


def test_nothing_is_said_of_noise(diagnose):
    found = diagnose("default", dq=lambda x, s: x + np.sin(1e4 * x))
    assert (found.misreading, found.statements, found.keys_seen) == (None, [], None)


def test_an_exception_is_placed_in_the_backward_pass_only_if_it_was_there(verdict):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: 1 / 0)
    backward = verdict("attention", lambda q, k, v: identity(q), "default")
    assert "it raised in the backward pass" in backward.diagnosis.statements[0]
    assert not verdict("attention", lambda q, k, v: 1 / 0, "default").diagnosis.statements


def test_nan_in_a_row_that_need_only_be_finite_is_not_called_a_factor():
    expected = {"output": Expected(np.array([1.0, 2.0, 0.0]), np.array([0.1, 0.1, np.inf]))}
    assert multiples({"output": np.array([1.0, 2.0, np.nan])}, expected) is None
    assert multiples({"output": np.array([2.0, 4.0, 7.0])}, expected).endswith("2 times too large")
