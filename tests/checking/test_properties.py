"""What only several calls show, each planted in a NumPy kernel. The faults are model-written."""

import itertools
from itertools import pairwise

import numpy as np
import pytest

from pytest_attn_conformance import attention_impl, lstm_impl, paged_attention_impl
from pytest_attn_conformance.errors import SetupError

STRICT = ["repeatable", "batch-invariant", "nan-propagates"]


def attend(q, k, v, seen=True):
    logits = np.einsum("tnh,snh->nts", q.astype(float), k.astype(float)) * q.shape[-1] ** -0.5
    logits = np.where(seen, logits, -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return np.einsum("nts,snh->tnh", weights, v.astype(float)).astype(q.dtype)


def dense(q, k, v):
    return np.stack(list(map(attend, q, k, v)))


def packed(q, k, v, starts, key_starts):
    output = np.zeros_like(q)
    for (a, b), (c, d) in zip(pairwise(starts), pairwise(key_starts), strict=True):
        output[a:b] = attend(q[a:b], k[c:d], v[c:d])
    return output


def paged(q, keys, values, table, starts, lengths):
    output = np.zeros_like(q)
    for (a, b), pages, n in zip(pairwise(starts), table, lengths, strict=True):
        k, v = (x[pages].reshape(-1, *x.shape[2:])[:n] for x in (keys, values))
        output[a:b] = attend(q[a:b], k, v, np.tri(b - a, n, n - (b - a), dtype=bool))
    return output


def lstm(x, h, c, kernel, recurrent_kernel, bias):
    steps, h, c = [], h.astype(float), c.astype(float)
    for step in x.swapaxes(0, 1).astype(float):
        gates = (step[..., None] * kernel).sum(1) + (h[..., None] * recurrent_kernel).sum(1) + bias
        i, f, g, o = np.split(gates, 4, -1)
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        steps.append(h := np.tanh(c) / (1 + np.exp(-o)))
    return tuple(y.astype(x.dtype) for y in (np.stack(steps, 1), h, c))


# Each with its decorator, what that declares, and how many sequences a call has.
KERNELS = {
    "dense": (dense, attention_impl, {}, lambda a: len(a[0])),
    "packed": (packed, attention_impl, {"layout": "packed"}, lambda a: len(a[3]) - 1),
    "paged": (paged, paged_attention_impl, {}, lambda a: len(a[3])),
    "lstm": (lstm, lstm_impl, {}, lambda a: len(a[0])),
}


@pytest.fixture(params=KERNELS)
def planted(request, checked):
    right, impl, declared, count = KERNELS[request.param]

    def suite(change=lambda output, arrays, count: output, strict=(), **settings):
        def function(*arrays):
            results = right(*arrays)
            first, *others = results if isinstance(results, tuple) else [results]
            first = change(first, arrays, count(arrays)).astype(first.dtype)
            return (first, *others) if others else first

        return checked(impl(function, framework="numpy", strict=strict, **declared), **settings)

    return suite


def test_a_correct_kernel_has_every_property(planted):
    suite = planted(strict=STRICT)
    assert "nan-neighbour" in suite["default"].passed_inputs
    assert suite["default"].outcome == suite["repeated"].outcome == "passed"


def test_nan_from_another_sequence_is_caught_by_default(planted):
    def leaking(output, arrays, count):
        return output + 0 * arrays[0].astype(float).sum()

    result = planted(leaking, diagnose=True)["default"]
    assert [(x["input"], x["kinds"]) for x in result.failed_inputs] == [
        ("nan-neighbour", ["not-finite"])
    ]


def test_nan_from_an_earlier_call_is_caught_by_default(planted):
    scratch = np.zeros(1)

    def accumulating(output, arrays, count):
        output, scratch[0] = output + 0 * scratch, output.flat[0]  # It has no NaN neighbour's.
        return output

    suite = planted(accumulating)
    assert suite["default"].outcome == "passed" and suite.named("repeated")
    assert suite["repeated"].message.startswith("after a call with NaN, ")


def test_a_repeated_call_has_to_be_within_the_bounds_by_default(planted):
    last = [b""]

    def counting_twice(output, arrays, count):
        same, last[0] = last[0] == arrays[0].tobytes(), arrays[0].tobytes()
        return output * (1 + same)

    assert planted(counting_twice)["repeated"].message.startswith("when the call is made again, ")


def nudged(output, whether):
    return np.nextafter(output, np.float32(np.inf)) if whether else output


@pytest.mark.parametrize(
    ("reading", "kind"),
    list(zip(STRICT, ["not-repeatable", "not-batch-invariant", "hides-nan"], strict=True)),
)
def test_each_strict_property_fails_alone_and_only_when_it_is_declared(planted, reading, kind):
    calls = itertools.count()
    change = {
        "repeatable": lambda output, arrays, count: nudged(output, next(calls) % 2),
        "batch-invariant": lambda output, arrays, count: nudged(output, count > 1),
        "nan-propagates": lambda output, arrays, count: np.nan_to_num(output),
    }[reading]
    assert planted(change, input="ordinary")["default"].outcome == "passed"
    assert planted(change, [reading], input="ordinary")["default"].kinds == [kind]


def test_a_mask_over_all_packed_rows_lets_nan_through_and_the_hint_says_why(checked):
    @attention_impl(framework="numpy", layout="packed")
    def masked(q, k, v, starts, key_starts):
        i, j = (
            np.searchsorted(s, np.arange(len(x)), "right")
            for s, x in ((starts, q), (key_starts, k))
        )
        return attend(q, k, v, i[:, None] == j)

    result = checked(masked, input="nan-neighbour", diagnose=True)["default"]
    assert result.kinds == ["not-finite"] and 'unsupported=["nan-neighbour"]' in result.hint


@pytest.mark.parametrize("distance", [-2, -1, 1, 2])
def test_nan_is_caught_from_either_side(checked, distance):
    @attention_impl(framework="numpy")
    def function(q, k, v):
        return dense(q, k, v) + 0 * q[(np.arange(len(q)) + distance).clip(0, len(q) - 1)]

    assert checked(function, input="nan-neighbour")["default"].kinds == ["not-finite"]


def test_what_a_further_call_does_to_its_inputs_counts_too(checked):
    @attention_impl(framework="numpy")
    def function(q, k, v):
        return dense(q, np.nan_to_num(k, copy=False), v)

    assert checked(function)["repeated"].kinds == ["changed-input"]


def test_nan_in_one_operand_alone_has_to_propagate(checked):
    @attention_impl(framework="numpy", strict=["nan-propagates"])
    def function(q, k, v):
        return dense(q, np.nan_to_num(k), v)

    assert "whose key is NaN" in checked(function, input="ordinary")["default"].message


def test_a_batch_of_decode_steps_is_padded_with_empty_sequences(checked):
    @paged_attention_impl(framework="numpy", decode_only=True)
    def function(q, keys, values, table, starts, lengths):
        assert lengths.all()
        return paged(q, keys, values, table, starts, lengths)

    failed = [x["input"] for x in checked(function)["default"].failed_inputs]
    assert "empty-sequences-last" in failed and "empty-sequences" not in failed


@pytest.mark.parametrize("framework", ["jax", "numpy"])
def test_only_pytorch_has_cuda_graphs(checked, framework):
    with pytest.raises(SetupError, match="cuda-graph"):
        checked(attention_impl(dense, framework=framework, strict=["cuda-graph"]))
