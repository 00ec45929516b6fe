"""A call that is too large for the oracle is checked on some of its rows."""

import numpy as np
import pytest

from pytest_attn_conformance.core.settings import Settings

SHAPE = {"B": 2, "T": 600, "S": 40, "N": 2, "K": 2, "H": 16, "options": "causal"}


@pytest.fixture
def verdict(start, attend, backward):
    def run(forward=lambda x: x, gradient=lambda x: x):
        def function(q, k, v, is_causal=False):
            return forward(attend(q, k, v, is_causal))

        def gradients(*args):
            return (found := backward(*args)) | {"dkey": gradient(found["dkey"])}

        checker, cases = start(
            function, gradients, shapes=[SHAPE], settings=Settings(memory_limit=0.005)
        )
        case = next(case for name, case in cases.items() if "t600" in name)
        (call,) = checker.workload(case).calls
        assert len(call.sample["T"]) < 100
        assert call.cotangents["output"].any((0, 2, 3)).sum() == len(call.sample["T"])
        return checker.verdict(case)

    return run


def changed(row, value):
    return lambda x: np.where(np.arange(x.shape[1])[:, None, None] == row, np.float32(value), x)


def test_a_right_function_passes(verdict):
    assert verdict().kinds == [] and 0 < verdict().ratio < 1


@pytest.mark.parametrize("row", [0, 511, 512, 599])
def test_the_ends_and_the_block_edges_are_in_the_sample(verdict, row):
    assert f"t={row}," in verdict(changed(row, 9)).message


def test_a_value_that_is_not_finite_is_found_in_any_row(verdict):
    assert verdict(changed(333, np.nan)).kinds == ["not-finite"]


def test_the_gradient_of_every_key_is_checked(verdict):
    assert verdict(gradient=changed(23, 0)).kinds == ["gradient"]
