"""Engines merge partial results by the residual, so a row with no key must get no weight."""

from contextlib import nullcontext

import numpy as np
import pytest

from pytest_attn_conformance import assert_attention_close, attention_impl, check

CASE = {"cases": ["core[mask-full+residual+empty-row]"], "input": "empty-row"}


def spelt(empty, **declared):
    def kernel(q, k, v, mask=None, return_residual=False):
        logits = np.einsum("btnh,bsnh->bnts", q, k) * np.float32(q.shape[-1] ** -0.5)
        logits = np.where(True if mask is None else mask, logits, -np.inf)
        residual = np.logaddexp.reduce(logits, -1, keepdims=True)
        output = np.einsum("bnts,bsnh->btnh", np.nan_to_num(np.exp(logits - residual)), v)
        residual = np.where(np.isinf(residual), np.float32(empty), residual)[..., 0].swapaxes(1, 2)
        return (output, residual) if return_residual else output

    return attention_impl(kernel, framework="numpy", **declared)


@pytest.mark.parametrize("empty", [-np.inf, -1e30, -5e4])
def test_no_weight_passes(empty):
    assert (
        check(spelt(empty), **CASE).ok and check(spelt(empty, loose=["residual-empty"]), **CASE).ok
    )


@pytest.mark.parametrize("empty", [0.0, -100.0, np.nan, 1e30])
def test_any_other_number_fails(empty):
    for declared in ({}, {"loose": ["residual-empty"]}):
        (failure,) = check(spelt(empty, **declared), **CASE).failures
        assert "the residual of a row that sees no key would spoil a merge" in failure.message


def test_a_finite_mask_may_be_added_to_high_logits():
    q, mask = np.full((1, 1, 1, 4), 100, np.float32), np.zeros((1, 1), bool)
    for added, passes in ((-1e4, True), (-10, False)):
        residual = np.full((1, 1, 1), 2e4 + added, np.float32)
        with nullcontext() if passes else pytest.raises(AssertionError, match="residual differs"):
            assert_attention_close(
                0 * q, q, q, q, mask=mask, residual=residual, strict=["empty-rows"]
            )


def test_plus_infinity_is_named_and_can_be_declared():
    assert 'declare loose=["residual-empty"]' in check(spelt(np.inf), **CASE).failures[0].message
    assert check(spelt(np.inf, loose=["residual-empty"]), **CASE).ok


def test_with_a_sink_it_is_the_sink_and_a_padded_row_is_not_judged():
    x, lengths = np.ones((1, 3, 1, 4), np.float32), np.array([2])
    options = {"query_offset": -1, "is_causal": True, "query_seq_lengths": lengths}
    options["sinks"] = np.array([2.0], np.float32)
    output = np.array([0, 0.5, 0], np.float32)[:, None, None] * x
    residual = np.array([2, 2 + np.log(2), 7], np.float32).reshape(1, 3, 1)
    assert_attention_close(output, x, x, x, residual=residual, **options)
    residual[0, 0] = -np.inf
    with pytest.raises(AssertionError, match="residual is not finite"):
        assert_attention_close(output, x, x, x, residual=residual, **options)
