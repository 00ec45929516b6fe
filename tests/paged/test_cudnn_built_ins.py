"""cuDNN's paged and packed calls on the model: built-ins, wrong wrappers, what only lowers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest_attn_conformance.implementations import (
    packed_cudnn,
    packed_reference,
    paged_cudnn,
    paged_reference,
)
from pytest_attn_conformance.implementations.packed_cudnn import cudnn

from benchmarks.device_comparison import differs
from pytest_attn_conformance import (
    assert_fused,
    attention_impl,
    paged_attention_impl,
    target,
    uses_cudnn_backend,
)
from pytest_attn_conformance.frameworks.jax.simulation.custom_call import Refused

pytestmark = pytest.mark.jax_version

PAGED = "paged"
CUDNN = {"backend": "cudnn", "dtypes": ["float16"]}
paged = partial(paged_attention_impl, decode_only=True, **CUDNN)
packed = partial(attention_impl, layout="packed", seq_multiple=2, **CUDNN)
X = np.random.default_rng(0).normal(size=(4, 2, 2, 8)).astype(np.float16)
ROWS, STARTS = X[:2].reshape(4, 2, 8), np.int32([0, 1, 3])


def decode(pages=X, table=((3, 0), (1, 2))):
    """Two sequences, of three keys and one."""
    return X[0], pages, pages, np.int32(table), np.int32([0, 1, 2]), np.int32([3, 1])


def with_offsets(x, **options):
    """A direct call on two sequences of one token."""
    lengths, offsets = np.int32([[1, 1]]), np.int32([[0, 1, 2]])
    given = {"q_seqlen": lengths, "kv_seqlen": lengths, "q_offsets": offsets, "kv_offsets": offsets}
    return cudnn.dot_product_attention(x, x, x, **given, **options)


@pytest.mark.parametrize(
    ("function", "operator", "name"),
    [
        (paged_cudnn.paged_attention, PAGED, "residual"),
        (packed_cudnn.attention, "attention", "residual"),
        (packed_cudnn.attention, "attention", "batch-of-one"),
    ],
    ids=["paged", "packed", "packed-alone"],
)
def test_the_built_ins_pass_on_the_kernel(checked, function, operator, name):
    result = checked(function, operator=operator, input="ordinary")[name]
    assert (result.outcome, result.fused, result.lowered) == ("passed", True, False), result.message


def test_a_causal_mask_on_a_decoding_step_is_exposed(checked, monkeypatch):
    causal = partial(cudnn.paged_attention, mask_type=cudnn.MaskType.PADDING_CAUSAL)
    monkeypatch.setattr(cudnn, "paged_attention", causal)
    result = checked(paged_cudnn.paged_attention, operator=PAGED, input="ordinary")["default"]
    assert (result.kinds, result.fused) == (["values"], True)


def test_the_offsets_of_the_queries_for_the_keys_are_exposed(checked, monkeypatch):
    def mixed_up(*arrays, real=cudnn.dot_product_attention, **options):
        return real(*arrays, **options | {"kv_offsets": options["q_offsets"]})

    monkeypatch.setattr(cudnn, "dot_product_attention", mixed_up)
    result = checked(packed_cudnn.attention, input="ordinary")["default"]
    assert result.outcome == "failed" and "values" in result.kinds


def test_a_fallback_is_caught(checked):
    def function(query, key_pages, value_pages, page_table, query_starts, key_lengths):
        arrays = query, key_pages, value_pages, page_table, query_starts, key_lengths
        table = page_table[:, None, :, None]
        try:  # JAX refuses a cache with spare pages.
            lengths = jnp.diff(query_starts), key_lengths
            return cudnn.paged_attention(query[:, None], *arrays[1:3], *lengths, table, table)[:, 0]
        except ValueError:
            return paged_reference.paged_attention(*arrays)

    result = checked(paged(function), operator=PAGED, input="ordinary")["default"]
    assert result.kinds == ["fell-back"] and "same number of blocks" in result.message


def test_the_kernel_check_finds_both_calls():
    def loss(attention, x):
        return attention(x, x, x, *jnp.array([STARTS] * 2))[:3].sum()

    assert "evidence: simulated" in str(assert_fused(paged_cudnn.paged_attention, *decode()))
    step = jax.grad(partial(loss, packed_cudnn.attention))
    assert "both ways" in (report := str(assert_fused(step, ROWS)))
    assert "evidence: simulated" in report
    assert not uses_cudnn_backend(partial(loss, packed_reference.attention), ROWS)


def test_rows_of_no_sequence_are_not_zero():
    with target("h100"):
        out = jax.jit(packed_cudnn.attention)(ROWS, ROWS, ROWS, STARTS, STARTS)
        idle = jax.jit(paged_cudnn.paged_attention)(*decode()[:4], STARTS.clip(0, 1), decode()[5])
    assert np.isnan(out).any((1, 2)).tolist() == [False, False, False, True]
    assert np.isnan(idle).any((1, 2)).tolist() == [False, True]


def on_the_padding_as_it_is(q, k, v, starts, key_starts):
    lengths = {"q_seqlen": jnp.diff(starts)[None], "kv_seqlen": jnp.diff(key_starts)[None]}
    offsets = {"q_offsets": starts[None], "kv_offsets": key_starts[None]}
    arrays, scale = (x[None] for x in (q, k, v)), q.shape[-1] ** -0.5
    return cudnn.dot_product_attention(*arrays, **lengths, **offsets, scale=scale)[0]


def test_cudnn_leaves_the_gradients_of_padding_rows_unwritten(checked):
    result = checked(packed(on_the_padding_as_it_is), input="ordinary")["default"]
    assert result.kinds == ["not-finite"] and result.message.startswith("dquery is not finite")


@pytest.mark.parametrize(
    ("function", "operator"),
    [
        (paged(paged_cudnn.paged_attention.__wrapped__), PAGED),
        (packed(on_the_padding_as_it_is, strict=["nan-padding"]), "attention"),
    ],
    ids=["paged", "packed"],
)
def test_nan_in_the_padding_only_lowers(checked, function, operator):
    result = checked(function, operator=operator, input="nan-padding")["default"]
    assert (result.outcome, result.lowered, result.fused) == ("unsupported", True, True)
    assert result.reason.startswith("no source says what cuDNN gives for NaN")


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (partial(with_offsets, mask=np.ones((2, 2), bool)), [X[:1]]),
        (partial(with_offsets, qkv_layout="BNTH"), [X[:1]]),
        (lambda x: with_offsets(x).sum(), [ROWS[None]]),
        (paged_cudnn.paged_attention, decode(table=[[3, 0], [1, -1]])),
    ],
    ids=["mask", "heads-first", "unwritten-rows", "unused-entry"],
)
def test_what_no_source_settles_still_gets_the_kernel_check(function, arrays):
    assert "evidence: lowered" in str(assert_fused(function, *arrays))


def test_the_model_refuses_odd_pages_and_reads_outside_a_buffer():
    run = jax.jit(paged_cudnn.paged_attention)
    with target("h100"):
        with pytest.raises(Refused, match="power of 2, not 3"):
            run(*decode(pages=np.ones((4, 3, 2, 8), np.float16)))
        with pytest.raises(Exception, match=r"a page outside 0\.\.3"):
            run(*decode(table=[[3, 4], [1, 2]])).block_until_ready()
        with pytest.raises(Exception, match=r"lies at 48\.\.80 of 64 elements"):
            starts = np.int32([0, 3, 5])
            jax.jit(packed_cudnn.attention)(ROWS, ROWS, ROWS, STARTS, starts).block_until_ready()


@pytest.mark.parametrize(
    ("N", "K", "V", "wrong"),
    [(1, 1, 8, False), (1, 1, 16, True), (2, 1, 8, jax.__version_info__ < (0, 11, 1))],
    ids=["plain", "value-dim", "groups"],
)
def test_jax_miscounts_offsets(N, K, V, wrong):
    """A lone key's value is the output. The spare rows keep stray reads inside the buffers."""
    q, k, v = (np.resize(np.arange(64, dtype="f2"), (4, *row)) for row in ((N, 8), (K, 8), (K, V)))
    starts = np.int32([0, 1, 2])
    with target("h100"):
        out = jax.jit(packed_cudnn.attention)(q, k, v, starts, starts)
    assert (out[:2] != v[:2]).any() == wrong


def test_ampere_skips_packed_sequences_and_the_device_comparison_allows_it(checked):
    result = checked(packed_cudnn.attention, input="ordinary", target="a100")["default"]
    assert result.outcome == "unsupported"
    assert not differs(vars(result), vars(result) | {"outcome": "passed"})


def test_the_device_comparison_takes_any_number_in_unwritten_memory():
    case = {"case": "x", "values": {"data": "ordinary"}, "outcome": "known-failure", "fused": True}
    simulated = case | {"kinds": ["not-finite"]}
    assert not differs(case | {"kinds": ["values", "gradient"]}, simulated)
    assert differs(case | {"kinds": ["raised"]}, simulated)
    assert differs(case | {"kinds": [], "outcome": "passed"}, simulated)
