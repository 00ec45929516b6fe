"""`assert_attention_close` and its siblings, on the references' results."""

import re
import sys
import warnings
from functools import partial

import jax
import ml_dtypes
import numpy as np
import pytest
from pytest_attn_conformance.implementations import (
    lstm_reference,
    packed_reference,
    paged_reference,
    reference,
)

from pytest_attn_conformance import (
    assert_attention_close,
    assert_lstm_close,
    assert_paged_attention_close,
)
from pytest_attn_conformance.core import pieces


def normal(*shapes, dtype="float32"):
    stream = np.random.RandomState(0)
    return [stream.standard_normal(shape).astype(dtype) for shape in shapes]


def raises(kind, text):
    return pytest.raises(kind, match=re.escape(text))


def both_ways(function, floats, cotangent):
    def run(floats):
        result, backward = jax.vjp(lambda floats: function(**floats), floats)
        return result, backward(cotangent)[0]

    return jax.jit(run)(floats)


Q, K, V, G, BIAS = normal((2, 9, 4, 8), (2, 11, 2, 8), (2, 11, 2, 8), (2, 9, 4, 8), (4, 1, 11))
OPERANDS = {"query": Q, "key": K, "value": V}


@pytest.fixture(scope="module")
def causal():
    return both_ways(partial(reference.attention, is_causal=True), OPERANDS, G)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_every_option_with_its_gradients(dtype):
    floats = {**OPERANDS, "bias": BIAS, "sinks": BIAS[:, 0, 0]}
    floats, cotangent = {n: x.astype(dtype) for n, x in floats.items()}, G.astype(dtype)
    options = {
        **{"scale": 0.2, "local_window_size": (4, 1), "logit_softcap": 3.0, "query_offset": 1},
        **{"mask": np.arange(11) != 3, "query_seq_lengths": np.array([9, 5])},
    }
    output, gradients = both_ways(partial(reference.attention, **options), floats, cotangent)
    close = partial(assert_attention_close, output, **floats, cotangent=cotangent, **options)
    close(gradients=gradients)
    for name, x in gradients.items():
        with raises(AssertionError, f"d{name} has the wrong sign"):
            close(gradients={**gradients, name: -x})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "matches the oracle when the call is causal"),
        ({"is_causal": True, "scale": 0.3}, "scale is ignored"),
        ({"is_causal": True, "query_offset": 1}, "causal hides the diagonal"),
    ],
)
def test_a_misreading_is_named(causal, options, said):
    with raises(AssertionError, said):
        assert_attention_close(causal[0], Q, K, V, **options)


def test_one_wrong_element_is_found_that_a_fixed_tolerance_would_pass(causal):
    output = np.array(causal[0])
    output[1, 4, 2, 7] += 1e-4
    with raises(AssertionError, "1 of 576 elements; worst at [b=1, t=4, n=2, v=7]"):
        assert_attention_close(output, Q, K, V, is_causal=True)


def test_heads_first_with_the_residual_and_the_hint_at_the_layout():
    output, residual = jax.jit(partial(reference.attention, return_residual=True))(Q, Q, G)
    arrays = [x.swapaxes(1, 2) for x in (output, Q, Q, G)]
    assert_attention_close(*arrays, layout="BNTH", residual=residual.swapaxes(1, 2))
    with raises(AssertionError, "residual is 3 times too large"):
        assert_attention_close(output, Q, Q, G, residual=residual * 3)
    with raises(AssertionError, "it would pass with layout='BNTH'"):
        assert_attention_close(*arrays)


def test_no_batch_float64_and_a_result_that_is_finer_or_coarser(causal):
    output = np.asarray(causal[0])
    assert_attention_close(*(x[0].astype(float) for x in (output, Q, K, V)), is_causal=True)
    assert_attention_close(output.astype(float), Q, K, V, is_causal=True, mask=None)
    with raises(AssertionError, "output is float16[2,9,4,8], want float32"):
        assert_attention_close(output.astype("float16"), Q, K, V, is_causal=True)
    with raises(AssertionError, "it would pass with loose=['tf32']"):
        assert_attention_close(output.astype("f2").astype("f4"), Q, K, V, is_causal=True)


def test_packed():
    starts = {"query_starts": np.array([0, 3, 8]), "key_value_starts": np.array([0, 6, 11])}
    output = jax.jit(packed_reference.attention)(Q[0], K[0], V[0], *starts.values())
    close = partial(assert_attention_close, output, Q[0], K[0], V[0], layout="packed")
    close(**starts)
    with raises(AssertionError, "output differs"):
        close(**starts | {"key_value_starts": np.array([0, 5, 11])})
    with raises(ValueError, "query_starts is [0, 3, 12], want numbers that rise from 0"):
        close(**starts | {"query_starts": np.array([0, 3, 12])})
    with raises(ValueError, "query_starts is missing"):
        close()


def test_padding_that_is_not_finite_hides_no_fault():
    lengths, padded = np.array([11, 6]), V.copy()
    output = np.array(jax.jit(reference.attention)(Q, K, V, key_value_seq_lengths=lengths))
    padded[1, 6:], output[1, 0, 0, 0] = np.inf, 9
    with raises(AssertionError, "output differs: 1 of"):
        assert_attention_close(output, Q, K, padded, key_value_seq_lengths=lengths)


def test_a_cotangent_on_a_row_with_no_key_is_pointed_out():
    mask = np.broadcast_to(np.arange(9)[:, None] != 2, (1, 1, 9, 11))
    output, gradients = both_ways(partial(jax.nn.dot_product_attention, mask=mask), OPERANDS, G)
    with raises(AssertionError, "the cotangent is not zero where the contract leaves output open"):
        assert_attention_close(output, Q, K, V, mask=mask, cotangent=G, gradients=gradients)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"key": K[..., :4]}, "key is float32[2,11,2,4], want [B=2,S,K,H=8]"),
        ({"value": V[:, :5]}, "value is float32[2,5,2,8], want [B=2,S=11,K=2,V]"),
        ({"key": K.astype("f2")}, "key is float16, want float32 as query is"),
        ({"query": Q[:, :, :3]}, "query has N=3 heads, want a multiple of the K=2"),
        ({"query": Q[:, :0]}, "not empty"),
        ({"query": Q.astype(int)}, "query is int64[2,9,4,8], want floats"),
        ({"value": "v"}, "value is a str, want an array"),
        ({"mask": np.zeros((9, 11))}, "mask is float64[9,11], want booleans"),
        ({"bias": BIAS[:3]}, "does not broadcast to [B=2,N=4,T=9,S=11]"),
        ({"bias": BIAS * np.nan}, "bias holds NaN"),
        ({"sinks": np.full(4, np.nan)}, "sinks holds NaN"),
        ({"key": K * np.nan}, "key is not finite in a row that is no padding"),
        ({"cotangent": G * np.nan, "gradients": {"query": Q}}, "cotangent is not finite"),
        ({"mask": np.zeros(11, bool)}, "nothing can be checked"),
        ({"key_value_seq_lengths": [3, 12]}, "key_value_seq_lengths[1] is 12, want 0 to S=11"),
        ({"query_segment_ids": np.zeros((2, 9), int)}, "go together"),
        ({"local_window_size": (-1, 0)}, "local_window_size is (-1, 0), want"),
        ({"is_causal": "yes"}, "is_causal is 'yes', want True or False"),
        ({"causal": True}, "The contract calls it is_causal"),
        ({"atol": 0.02}, "unknown keyword 'atol'"),
        ({"dropout_rate": 0.1}, "can read its dropout mask"),
        ({"layout": "BHSD"}, "unknown layout"),
        ({"cotangent": G}, "cotangent and gradients go together"),
        ({"gradients": {"query": Q}}, "cotangent and gradients go together"),
        ({"cotangent": G, "gradients": (Q, K, V)}, "gradients takes a dict"),
        ({"cotangent": G, "gradients": {"bias": BIAS}}, "in gradients: unknown array 'bias'"),
        ({"cotangent": K, "gradients": {"key": K}}, "cotangent is float32[2,11,2,8], want"),
    ],
    ids=lambda x: re.sub(r"\W+", "-", x)[:24] if isinstance(x, str) else "-".join(x),
)
def test_arguments_that_do_not_fit_are_named(changes, said):
    with raises(ValueError, said):
        assert_attention_close(G, **OPERANDS | changes)


def test_a_missing_gradient_and_a_traced_result_fail(causal):
    with raises(AssertionError, "dkey is missing"):
        assert_attention_close(causal[0], Q, K, V, cotangent=G, gradients={"key": None})
    with raises(AssertionError, "output cannot be read as an array"):
        jax.jit(lambda x: assert_attention_close(x, Q, K, V))(G)


def test_a_large_call_is_judged_whole_in_pieces(causal, monkeypatch):
    monkeypatch.setattr(pieces, "WHOLE_UP_TO", 1)
    output, gradients = causal
    close = partial(assert_attention_close, query=Q, key=K, value=V, is_causal=True, cotangent=G)
    with warnings.catch_warnings(action="error"):
        close(output, gradients=gradients)
    with raises(AssertionError, "worst at [b=1, s=3, k=1, h=2]"):
        close(output, gradients={"key": gradients["key"].at[1, 3, 1, 2].add(0.01)})
    with raises(AssertionError, "dkey is 2 times too large"):
        close(output, gradients={"key": 2 * gradients["key"]})
    function, floats = partial(reference.attention, is_causal=True), {**OPERANDS, "bias": 0 * BIAS}
    close(output, gradients=both_ways(function, floats, G)[1], bias=floats["bias"])


def test_a_sample_holds_each_example_each_head_and_the_ends_of_sequences(monkeypatch):
    q, g = normal(*[(3, 100, 3, 8)] * 2)
    lengths = {"query_seq_lengths": np.array([100, 77, 100])}
    function = partial(reference.attention, **lengths)
    output, gradients = both_ways(function, {"query": q, "key": g, "value": q}, g)
    close = partial(assert_attention_close, query=q, key=g, value=q, **lengths)
    monkeypatch.setattr(pieces, "WHOLE_UP_TO", 1)
    monkeypatch.setattr(pieces, "BUDGET", 2e6)
    with pytest.warns(UserWarning, match="on a sample: .* of output, .*33.3% of dkey"):
        close(output, cotangent=g, gradients=gradients)
    for wrong in (np.s_[0], np.s_[:, :, 0], np.s_[1, 76]):
        with raises(AssertionError, "output differs"):
            close(output.at[wrong].add(0.01))
    monkeypatch.setattr(pieces, "BUDGET", 1e6)
    with raises(ValueError, "even for a sample of dkey"):
        close(output, cotangent=g, gradients=gradients)


def test_a_window_of_any_size_leaves_the_check_on(causal):
    for far in (sys.maxsize, 10**30):
        assert_attention_close(causal[0], Q, K, V, local_window_size=(far, 0))
        with raises(AssertionError, "output differs"):
            assert_attention_close(causal[0], Q, K, V, local_window_size=(100, far))


def test_a_row_whose_bias_is_all_minus_infinity_is_open():
    bias = np.where(np.arange(9)[:, None] < 3, -np.inf, np.zeros(11, "f4"))
    output, residual = jax.jit(partial(reference.attention, return_residual=True))(Q, K, V)
    output, residual = output.at[:, :3].set(5), residual.at[:, :3].set(-np.inf)
    assert_attention_close(output, Q, K, V, bias=bias, residual=residual)
    with raises(AssertionError, "output differs"):
        assert_attention_close(output, Q, K, V, bias=bias, strict=["empty-rows"])


def test_gradients_that_rounding_outgrows_are_refused():
    names = ("x", "h0", "c0", "kernel", "recurrent_kernel", "bias")
    shapes = (2, 60, 48), (2, 48), (2, 48), (48, 192), (48, 192), (192,)
    floats = dict(zip(names, normal(*shapes, dtype="bfloat16"), strict=True))
    floats["kernel"] *= 0
    results = jax.jit(lstm_reference.lstm)(**floats)
    zeros = {"bias": 0 * floats["bias"]}
    with raises(ValueError, "zeros would pass too"):
        assert_lstm_close(results, **floats, cotangent=floats["x"], gradients=zeros)


@pytest.mark.parametrize("stacked", [False, True])
def test_lstm(stacked):
    def weights(*shapes):
        found = [0.4 * x for x in normal(*shapes)]
        return found if stacked else found[0]

    state, width = ((4, 3, 5), 10) if stacked else ((3, 5), 5)
    x, h0, c0, dy, dh = normal((3, 6, 2), state, state, (3, 6, width), state)
    floats = {"x": x, "h0": h0, "c0": c0, "kernel": weights((2, 20), (2, 20), (10, 20), (10, 20))}
    floats |= {"recurrent_kernel": weights(*[(5, 20)] * 4), "bias": weights(*[(20,)] * 4)}
    options = {"seq_lengths": np.array([6, 2, 4]), "bidirectional" if stacked else "reverse": True}
    dy[np.arange(6) >= options["seq_lengths"][:, None]] = 0
    function = partial(lstm_reference.lstm, **options)
    results, gradients = both_ways(function, floats, (dy, dh, 0 * dh))

    close = partial(assert_lstm_close, results, **floats, **options)
    close(cotangent=(dy, dh, None), gradients=gradients)
    assert_lstm_close((results[0], results[1:]), **floats, **options)
    with raises(AssertionError, "dx differs"):
        close(cotangent=dy, gradients=gradients)
    with raises(AssertionError, "h0 and c0 are swapped"):
        close(h0=c0, c0=h0)
    with raises(ValueError, "is float32[5,20], want [I=2,G=20]"):
        close(kernel=floats["recurrent_kernel"])
    with raises(ValueError, "since an argument is not finite"):
        close(x=x * np.nan)
    with raises(AssertionError, "it returns 2 results, want (y, h_n, c_n)"):
        assert_lstm_close(results[:2], **floats, **options)


PAGED = dict(
    zip(("query", "key_pages", "value_pages"), normal((6, 4, 8), *[(5, 4, 2, 8)] * 2), strict=True),
    page_table=np.array([[3, 0, -1], [1, 4, 2]]),
    query_starts=np.array([0, 1, 5]),
    key_lengths=np.array([7, 10]),
)


def test_paged():
    output = jax.jit(partial(paged_reference.paged_attention, local_window_size=3))(**PAGED)
    assert_paged_attention_close(output, **PAGED, local_window_size=3)
    with raises(AssertionError, "the window is one short"):
        assert_paged_attention_close(output, **PAGED, local_window_size=4)
    freed = PAGED | {"page_table": np.array([[3, 0, -1], [-1, 4, 2]])}
    output = jax.jit(partial(paged_reference.paged_attention, local_window_size=1))(**PAGED)
    assert_paged_attention_close(output, **freed, local_window_size=1)
    for changes, said in (
        ({"key_lengths": [9, 10]}, "page_table[0,2] is -1, want one of the P=5 pages"),
        ({"key_lengths": [7, 3]}, "key_lengths[1] is 3, want at least its sequence's queries"),
        ({"query_starts": [0, 1]}, "query_starts is int64[2], want [C=3]"),
        ({"key_pages": PAGED["key_pages"].astype("int8")}, "key_pages is int8, want float32"),
        ({"key_pages": PAGED["key_pages"] * np.inf}, "is not finite where sequence 0 reads"),
        ({"key_scale": 1.0}, "key_scale and value_scale go together"),
    ):
        with raises(ValueError, said):
            assert_paged_attention_close(output, **PAGED | changes)


def test_a_write_into_a_quantised_cache():
    pages = {n: PAGED[n].astype(ml_dtypes.float8_e4m3fn) for n in ("key_pages", "value_pages")}
    new = dict(zip(("new_key", "new_value"), normal((6, 2, 8), (6, 2, 8)), strict=True))
    arguments = PAGED | pages | new | {"key_scale": 0.5, "value_scale": np.float32([1, 2])}
    function = jax.jit(partial(paged_reference.paged_attention, return_residual=True))
    output, residual, *cache = jax.tree.leaves(function(**arguments))
    assert_paged_attention_close((output, *cache), **arguments, residual=residual)
    with raises(AssertionError, "which was not written"):
        assert_paged_attention_close((output, pages["key_pages"], cache[1]), **arguments)


def test_a_float64_write_beside_rubbish_and_pages_that_were_not_copied():
    new = dict(zip(("new_key", "new_value"), normal((6, 2, 8), (6, 2, 8)), strict=True))
    arguments = {**PAGED, **new, "key_pages": PAGED["key_pages"].copy()}
    results = [np.array(x, float) for x in jax.jit(paged_reference.paged_attention)(**arguments)]
    arguments = {n: x.astype(float) if x.dtype.kind == "f" else x for n, x in arguments.items()}
    for pages in (arguments["key_pages"], results[1]):
        pages[0, 3], pages[2, 3] = np.inf, 0.1  # No sequence uses these slots.
    assert_paged_attention_close(results, **arguments)
    with raises(ValueError, "key_pages is the same after the call"):
        assert_paged_attention_close(results, **arguments | {"key_pages": results[1]})
