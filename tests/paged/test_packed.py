"""The packed layout: its batches, its oracle, and faults that only it can show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest_attn_conformance.implementations import packed_reference, reference

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.draws import Draws
from pytest_attn_conformance.core.expected import expected_of
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.operators.attention import packing
from pytest_attn_conformance.report import failure

packed = attention_impl(layout="packed", strict=["nan-padding"])
right = packed_reference.attention.__wrapped__


def test_every_batch_fits_and_has_the_longest_lengths_that_are_passed(checked):
    run = checked(packed_reference.attention)
    cases = {(c["shape"], c["batch"]): c for c in run.cases.values() if c.has("jit+!paths")}
    for case in (x for c in cases.values() for x in run.suite.space.on_each_input(c)):
        size = run.suite.sizes(case)
        (queries,), (keys,) = map(np.diff, packing.starts(case, size, Draws(0)).values())
        assert min(*queries, *keys) >= 0 and queries.sum() <= size["T"] >= 1, case.id
        assert keys.sum() <= size["S"], case.id
        assert (queries.max(), keys.max()) == tuple(packing.longest(size).values()), case.id
        if case.has("keyless-sequence"):
            assert keys[0] == 0 < queries[0], case.id
            continue
        relation = {"square": np.equal, "wide": np.less_equal, "tall": np.greater_equal}
        assert relation[case["shape"].split("-")[0]](queries, keys).all(), case.id
        assert (queries.all() and keys.all()) or case.has("zero-length"), case.id


def test_batches_hold_empty_one_token_and_unequal_sequences(checked):
    run = checked(packed_reference.attention)
    batches = {
        case["data"]: [
            np.diff(run.checker.workload(case).arrays[name]).tolist()
            for name in ("query_starts", "key_value_starts")
        ]
        for case in run.suite.space.on_each_input(run.cases["default"])
    }
    queries, keys = batches["ordinary"]
    assert 1 in queries and len(set(queries)) > 2 and sum(queries) < 27 and sum(keys) < 33
    queries, keys = batches["zero-length"]
    assert queries[0] == keys[0] == queries[-1] == 0 and queries[-2] == 0 < keys[-2]
    assert list(map(sum, batches["unpadded"])) == [27, 33]
    assert "keyless-sequence" in batches
    never_tall = checked(attention_impl(packed_reference.attention, unsupported=["tall"]))
    assert "keyless-sequence" not in never_tall.suite.space.axis_of
    assert not run.named("bias|mask|q-lengths|kv-lengths|segments|unbatched|sharded-batch")


def test_the_oracle_is_dense_attention_on_each_sequence_alone(checked):
    run = checked(packed_reference.attention)
    case = run.cases["causal+bottom-right"]
    workload = run.checker.workload(case)
    expected = expected_of(workload, run.checker.precision(case))
    q, k, v, starts, key_starts = map(workload.arrays.get, workload.calling.positional)
    rows, keys = slice(*starts[1:3]), slice(*key_starts[1:3])
    alone = reference.attention(
        q[rows], k[keys], v[keys], is_causal=True, causal_alignment="bottom-right"
    )
    np.testing.assert_allclose(expected["output"].want[rows], alone, atol=1e-5)
    for name, end in (("output", starts[-1]), ("dquery", starts[-1]), ("dkey", key_starts[-1])):
        assert np.isnan(expected[name].bound[end:]).all() == (name == "output")
        assert not expected[name].want[end:].any()
        assert np.isfinite(expected[name].bound[:end]).all()


@pytest.mark.jax_version
def test_the_reference_passes_with_many_options(checked):
    run = checked(packed_reference.attention)
    assert run[run.named("causal+window+residual+gqa")[0]].outcome == "passed"


def one_sequence(q, k, v, starts, key_starts):
    return right(q, k, v, starts[::5], key_starts[::5])


def padding_joins_the_last(q, k, v, starts, key_starts):
    return right(q, k, v, starts, key_starts.at[-1].set(len(k)))


def stops_at_an_empty_one(q, k, v, starts, key_starts):
    return right(q, k, v, starts, key_starts) * jnp.diff(starts).all()


def backward_mixes_sequences(q, k, v, starts, key_starts):
    mixed = one_sequence(q, k, v, starts, key_starts)
    return mixed + jax.lax.stop_gradient(right(q, k, v, starts, key_starts) - mixed)


def leaves_gradients_in_the_padding(q, k, v, starts, key_starts):
    leak = k[key_starts[-1]].sum()
    return right(q, k, v, starts, key_starts) + (leak - jax.lax.stop_gradient(leak))


@pytest.mark.parametrize(
    ("function", "data", "said"),
    [
        (leaves_gradients_in_the_padding, "ordinary", "dkey differs"),
        (one_sequence, "ordinary", "matches the oracle when all rows are one sequence"),
        (padding_joins_the_last, "ordinary", "query_starts: 0, "),
        (stops_at_an_empty_one, "zero-length", "output is all zero"),
        (backward_mixes_sequences, "ordinary", "dkey differs"),
    ],
    ids=["padding-gradient", "one", "padding", "empty", "backward"],
)
def test_a_fault_is_caught_and_explained(checked, function, data, said):
    result = checked(packed(function), input=data, diagnose=True)["default"]
    assert result.outcome == "failed" and said in failure.text(result, "CPU")


def test_the_longest_lengths_go_to_a_function_that_names_them(checked):
    @attention_impl(layout="packed", keywords={"max_query_length": "most"}, dtypes=["float32"])
    def bounded(q, k, v, starts, key_starts, *, most):
        return right(q, k, v, starts, key_starts) * (jnp.diff(starts).max() == most)

    run = checked(bounded, input="ordinary")
    assert run["default"].outcome == "passed" and "never passed" not in run.summary
    assert run.checker.workload(run.cases["default"]).calls[0].options["max_query_length"] == 10


def test_a_point_beside_a_threshold_keeps_the_declaration_and_real_sequences(checked):
    run = checked(attention_impl(packed_reference.attention, decode_only=True, seq_multiple=8))
    case, declared = run.cases["default"], run.suite.declaration
    for letter, n in (("B", 1), ("B", 2), ("B", 65), ("S", 8)):
        (sweep,) = run.suite.operator.sizing.sweeps(letter, declared)
        size = sweep.at(run.suite.sizes(case), n)
        (queries,), (keys,) = map(np.diff, packing.starts(case, size, Draws(0)).values())
        assert set(queries) == {1} and keys.min() >= 1 and size["T"] % 8 == size["S"] % 8 == 0
        assert keys[-4:].max() > 1
        resized = run.checker.workload(case).resized(size).calls[0]
        assert resized.options["max_key_value_length"] == keys.max()


def test_an_option_with_no_meaning_is_reported_and_a_dense_signature_refused(checked):
    run = checked(packed(lambda q, k, v, starts, key_starts, *, bias=None: q))
    assert not run.named("bias") and "never passed: bias" in run.summary
    with pytest.raises(SetupError, match="query_starts, key_value_starts"):
        checked(packed(lambda q, k, v: q))
