"""Trees, key indices and latent caches: what is drawn, what is named, and the assertion."""

import functools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.detection.variants.correct import CORRECT
from pytest_attn_conformance import assert_paged_attention_close, check, paged_attention_impl
from pytest_attn_conformance.core.expected import expected_of
from pytest_attn_conformance.operators.paged import layout
from pytest_attn_conformance.planning.plan import plan

right = next(iter(CORRECT.values()))
paged = paged_attention_impl(framework="numpy", value_dim=True)
FEW = {"framework": "numpy", "dtypes": ["float32"], "cache_dtypes": [], "page_sizes": [16]}
narrow = paged_attention_impl(**FEW, heads=[(2, 2)], head_dims=[32], unsupported=["softcap|sinks"])
latent = paged_attention_impl(framework="numpy", latent=[(576, 512)])


@pytest.fixture
def call_of(checked):
    def call(name, declare=paged):
        run = checked(declare(right), "paged")
        return run.checker.workload(run.cases[name]).calls[0]

    return call


def test_each_tree_is_one_and_their_shapes_differ(call_of):
    call = call_of("only-drafts+tree_mask-few")
    trees = [call.arrays["tree_mask"][s.rows] for s in layout.of_call(call.arrays)]
    for tree in trees:
        assert tree.diagonal().all() and (tree == np.tril(tree)).all()
        assert (tree @ tree == tree).all()  # An ancestor's ancestor is one too.
    assert len({tree.tobytes() for tree in trees}) >= 4
    many = call_of("ragged-long+one-long-prompt+tree_mask-many").arrays
    assert np.diff(many["query_starts"]).max() == many["tree_mask"].shape[1] > 64


def test_indices_keep_the_contract_and_have_holes_everywhere(call_of):
    named = {}
    for form in ("packed", "holes", "empty", "odd"):
        arrays = call_of(f"ragged-long+key_indices-{form}").arrays
        positions = np.concatenate([s.positions for s in layout.of_call(arrays)])
        rows = arrays["key_indices"][: len(positions)]
        assert (rows <= positions[:, None]).all()
        assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in rows)
        assert any((np.diff(row[row >= 0]) < 0).any() for row in rows)
        named[form] = rows >= 0
        assert named[form].any(1).all() == (form != "empty")
    assert (np.diff(named["packed"].astype(int)) <= 0).all() and named["packed"].all(1).any()
    holes = named["holes"]
    assert not holes[:, :128].any(1).all()
    assert (holes[:, 0] & holes[:, -1] & ~holes[:, 64:192].any(1)).any()


def changing(name, change):
    @functools.wraps(right)
    def kernel(*arrays, **options):
        return right(
            *arrays, **options | ({name: change(options[name])} if name in options else {})
        )

    return kernel


def up_to_a_hole(indices):
    return np.where(np.minimum.accumulate(indices, 1) < 0, -1, indices)


NAMED = {
    "tree_mask is ignored": ("tree_mask-few", "tree_mask", np.ones_like),
    "is_causal is ignored": ("not-causal", "is_causal", lambda _: True),
    "attention_chunk is ignored": ("attention_chunk-6", "attention_chunk", lambda _: None),
    "alibi_slopes has the wrong sign": ("alibi_slopes", "alibi_slopes", np.negative),
    "key_indices end at the first -1": ("key_indices-holes", "key_indices", up_to_a_hole),
    "a row that sees no key is not zero": (
        *("key_indices-empty", "key_indices"),
        lambda x: np.where((x < 0).all(1, keepdims=True) & (np.arange(128) == 0), 0, x),
    ),
}


@pytest.mark.parametrize("words", NAMED)
def test_a_fault_is_named(words):
    case, *change = NAMED[words]
    cases = {"cases": [f"core[{case}]"], "input": "ordinary"}
    assert check(narrow(right), **cases).ok
    assert words in check(narrow(changing(*change)), **cases).failures[0].message


def test_is_causal_is_passed_whatever_its_default():
    def required(q, keys, values, table, starts, lengths, *, is_causal):
        return right(q, keys, values, table, starts, lengths, is_causal=is_causal)

    for kernel in (required, functools.partial(required, is_causal=False)):
        declared = paged_attention_impl(kernel, **FEW)
        assert check(declared, cases=["core[default]", "core[not-causal]"], input="ordinary").ok


def test_a_latent_kernel_that_drops_the_rotary_channels_is_named():
    @functools.wraps(right)
    def kernel(query, *arrays, **options):
        return right(query * (np.arange(576) < 512), *arrays, **options)

    failed = check(latent(kernel), cases=["core[default]"], input="ordinary")
    assert "the logits leave out the channels past the value's" in failed.failures[0].message


def test_a_latent_plan_has_real_models_sizes(checked):
    run = checked(latent(right), "paged")
    sizes = [run.suite.sizes(case) for case in run.cases.values()]
    assert {(size["K"], size["H"], size["V"]) for size in sizes} == {(1, 576, 512)}
    assert {size["N"] for size in sizes} >= {16, 32, 64, 128} and max(x["S"] for x in sizes) > 8192
    assert run.named("page-1+decode-long") and run.named("page-64+mqa-128x1+only-drafts+scale")


@pytest.mark.parametrize("returned", [2, 3])
def test_a_latent_write_returns_its_one_cache(returned):
    def kernel(query, pages, values, *batch, new_key, key_scale=None, shift=0):
        slots = layout.written_slots(dict(zip(NAMES[1:], (pages, values, *batch), strict=True)))
        if key_scale is None:
            layout.by_slot(pages)[slots - shift] = new_key[: len(slots)]
        return (right(query, pages, values, *batch), pages, None)[:returned]

    cases = {"cases": ["core[write]", "edges[write+generation]"]}
    assert check(latent(functools.partial(kernel, shift=0)), **cases).ok
    failed = check(
        latent(functools.partial(kernel, shift=1)), cases=["core[write]"], input="ordinary"
    )
    assert "new_key is not right in the cache" in failed.failures[0].message


def test_the_oracle_does_not_copy_the_cache_for_each_head(checked):
    run = checked(latent(right), "paged")
    case = run.cases["decode-long-2x2x2100+mqa-128x1"]
    workload = run.checker.workload(case)
    tracemalloc.start()
    expected_of(workload, run.checker.precision(case))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * (2100 * 576 * 8)


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"latent": (576, 512)}, r"latent takes a list such as \[\(576, 512\)\]"),
        ({"latent": [(512, 576)]}, "a value of 576 channels is no part of a key of 512"),
        ({"latent": [(576, 512), (576, 256)]}, "each H comes once"),
        ({"latent": [(576, 512)], "heads": [(16, 2)]}, "has one key head"),
        ({"latent": [(576, 512)], "head_dims": [128]}, "declare no head_dims"),
    ],
)
def test_a_bad_latent_declaration_is_refused(declared, words):
    with pytest.raises(ValueError, match=words):
        paged_attention_impl(**declared)


@pytest.mark.parametrize("operator", ["attention", "paged"])
def test_a_function_that_names_no_variant_gets_the_plan_of_a_space_with_none(checked, operator):
    space = checked(lambda *arrays, **options: None, operator).suite.space
    without = replace(space, axes=tuple(axis for axis in space.axes if not axis.optional))
    assert len(without.axes) < len(space.axes)
    assert [c.id for c in plan(space).cases] == [c.id for c in plan(without).cases]


NAMES = ("query", "key_pages", "value_pages", "page_table", "query_starts", "key_lengths")


def arguments(call):
    keywords = {**call.arrays, **call.options}
    return [keywords.pop(name) for name in NAMES], keywords


@pytest.mark.parametrize(
    ("case", "declare"),
    [
        ("value-dim-smaller+alibi_slopes+attention_chunk-96+tree_mask-few", paged),
        ("residual+not-causal+key_indices-empty", paged),
        ("bfloat16+mqa-128x1+float8+scales-tensor+key_indices-holes", latent),
    ],
    ids=["tree", "indices", "latent"],
)
def test_the_assertion_takes_them(call_of, case, declare):
    arrays, options = arguments(call_of(case, declare))
    declared = {"latent": [(576, 512)]} if declare is latent else {}
    assert_paged_attention_close(right(*arrays, **options), *arrays, **options, **declared)
    lacking = {name: x for name, x in options.items() if name not in ("tree_mask", "key_indices")}
    with pytest.raises(AssertionError, match="is ignored"):
        assert_paged_attention_close(right(*arrays, **lacking), *arrays, **options, **declared)


def test_the_assertion_refuses_what_breaks_the_contract(call_of):
    arrays, options = arguments(call_of("key_indices-packed"))
    indices = options["key_indices"]
    for change, words in (
        ({"key_indices": indices + 999}, r"key_indices\[0,0\] is \d+, want -1, or a position"),
        ({"key_indices": 0 * indices}, "row 0 of key_indices has 0 twice"),
        ({"tree_mask": np.ones((len(indices), 2), bool)}, "W=2 columns, but a sequence has"),
        ({"is_causal": False, "local_window_size": 3}, "a window needs is_causal=True"),
        ({"attention_chunk": 0}, "attention_chunk is 0, want a whole number, 1 or more"),
        ({"latent": [(32, 16)]}, "so value_pages is None"),
    ):
        with pytest.raises(ValueError, match=words):
            assert_paged_attention_close(arrays[0], *arrays, **change)
    with pytest.raises(ValueError, match=r"For a latent cache, pass latent=\[\(32, V\)\]"):
        assert_paged_attention_close(arrays[0], *arrays[:2], None, *arrays[3:])
