"""The paged suite's plan, its declarations, and the whole way through pytest."""

import subprocess
import sys
from itertools import combinations

import jax.numpy as jnp
import pytest
from pytest_attn_conformance.implementations.paged_reference import paged_attention as reference

from benchmarks.detection.correct_paged import CORRECT
from pytest_attn_conformance import paged_attention_impl
from pytest_attn_conformance.errors import SetupError

PAGED = "paged"


def plain(query, key_pages, value_pages, page_table, query_starts, key_lengths):
    return reference.__wrapped__(
        query, key_pages, value_pages, page_table, query_starts, key_lengths
    )


def test_a_plan_that_claims_everything_is_small(checked):
    everything = paged_attention_impl(
        reference,
        scales=["tensor", "head", "token", "static"],
        strict=["nan-padding", "huge-logits"],
    )
    suite = checked(everything, PAGED).suite
    assert len(suite.plan.cases) <= 150 and suite.unclaimed == ["key_indices"]


def test_a_narrow_kernel_gets_every_pair_and_nothing_else(checked):
    narrow = paged_attention_impl(
        reference, decode_only=True, page_sizes=[48, 32], cache_dtypes=[jnp.int8], scales=["head"]
    )
    run = checked(narrow, PAGED)
    assert not run.named("ragged|float8|scales-tensor|scales-token")
    assert {case["page"] for case in run.cases.values()} == {"page-48", "page-32"}
    met = {frozenset(p) for c in run.cases.values() for p in combinations(c.values.values(), 2)}
    for page in ("page-48", "page-32"):
        for other in ("decode-long", "float16", "mqa", "window-long", "sinks", "int8", "write"):
            assert {page, other} in met
    for case in run.suite.space.on_each_input(run.cases["default"]):
        arrays = run.checker.workload(case).arrays
        running = (arrays["key_lengths"] > 0).sum()  # The rest pad the batch.
        assert arrays["query_starts"].tolist() == [min(b, running) for b in range(8)]
        assert running == len(arrays["query"]) or case.has("empty-sequences-last")
        assert arrays["key_pages"].shape[1] == 48


def test_one_large_page_size_loses_no_input_and_a_huge_call_is_declined(checked):
    large = paged_attention_impl(reference, page_sizes=[256], heads=[(32, 8)], head_dims=[128])
    run = checked(large, PAGED)
    space = run.suite.space
    met = {x["data"] for case in run.cases.values() for x in space.on_each_input(case)}
    assert met >= space.inputs.keys() & space.axis_of.keys()
    assert "10 GB is past --attn-memory-limit" in run[run.named("decode-many-300x300x20")[0]].reason


def test_a_shape_of_ones_own_names_its_page_and_may_be_too_short_for_a_whole_generation(checked):
    shape = {"B": 2, "Q": 9, "S": 7, "L": 7, "N": 4, "K": 2, "H": 32}
    own = paged_attention_impl(reference, shapes=[{**shape, "options": "generation"}])
    run = checked(own, PAGED)
    assert run[run.named("ragged-b2+page-7+generation")[0]].outcome == "passed"
    with pytest.raises(SetupError, match="Q=1 rows are too few for B=2"):
        checked(paged_attention_impl(reference, shapes=[{**shape, "Q": 1}]), PAGED)


def test_a_keyword_with_no_default_is_passed_in_every_case(checked):
    def always_writes(q, k, v, table, starts, lengths, *, new_key, new_value): ...

    run = checked(always_writes, PAGED)
    assert run.named("write") == list(run.cases)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"page_sizes": 16}, r"page_sizes takes a list such as \[16, 32\]"),
        ({"page_sizes": []}, "at least one size"),
        ({"page_sizes": [0]}, "positive whole number"),
        ({"cache_dtypes": ["float8_e5m2"]}, "unknown cache dtype 'float8_e5m2'"),
        ({"scales": ["heads"]}, "unknown form of scale 'heads'"),
        ({"gradients": True}, "forward only"),
        ({"seq_multiple": 2}, "unknown declaration"),
    ],
    ids=["int", "none", "zero", "dtype", "scales", "gradients", "dense"],
)
def test_a_bad_declaration_is_named(declared, message):
    with pytest.raises(SetupError, match=message):
        paged_attention_impl(**declared)


def test_a_dense_signature_is_refused(checked):
    with pytest.raises(SetupError, match=r"cannot be called as paged\(query, key_pages"):
        checked(lambda q, k, v: q, PAGED)


@pytest.mark.jax_version
@pytest.mark.parametrize("kernel", [reference, *CORRECT.values()], ids=["reference", *CORRECT])
def test_a_correct_kernel_passes_with_every_option(checked, kernel):
    run = checked(kernel, PAGED, input="nan-padding")
    name = run.named("float8+write+sinks+decode")[0]
    assert run[name].outcome == "passed"


def test_static_scales_are_python_floats(checked):
    @paged_attention_impl(scales=["static"], cache_dtypes=["int8"], dtypes=["bfloat16"])
    def static(*arrays, key_scale, value_scale, new_key, new_value):
        assert type(key_scale) is type(value_scale) is float
        new = {"new_key": new_key, "new_value": new_value}
        return reference(*arrays, key_scale=key_scale, value_scale=value_scale, **new)

    run = checked(static, PAGED, input="ordinary")
    assert run["int8+scales-static+write"].outcome == "passed"


def test_a_scratch_page_may_be_overwritten_only_if_declared(checked):
    def spoils(*arrays, new_key=None, new_value=None):
        output, keys, values = reference(*arrays, new_key=new_key, new_value=new_value)
        return output, keys.at[0].set(7.0), values

    declared = paged_attention_impl(spoils, loose=["scratch-page"])
    assert checked(declared, PAGED, input="ordinary")["write"].outcome == "passed"
    assert "key_pages differs" in checked(spoils, PAGED, input="ordinary")["write"].message


def test_a_write_that_returns_no_cache_is_named(checked):
    def forgets(*arrays, new_key=None, new_value=None):
        return plain(*arrays)

    assert checked(forgets, PAGED)["write"].message.startswith("key_pages is missing, want an")


def test_a_threshold_in_the_page_size_is_found(checked):
    def large_pages_differ(query, key_pages, *rest):
        if key_pages.shape[1] > 600:
            return 2 * plain(query, key_pages, *rest)
        return plain(query, key_pages, *rest)

    small = paged_attention_impl(large_pages_differ, dtypes=["float32"], heads=[(1, 1)])
    found = checked(small, PAGED, input="ordinary")["paths-L"]
    assert found.thresholds[0].startswith("L = 600|601") and found.input.startswith("L=601")


def test_the_flag_reports_a_failure_with_a_script_that_needs_only_jax(pytester):
    pytester.makepyfile(
        kernels="""
        import jax.numpy as jnp
        from pytest_attn_conformance import paged_attention_impl

        @paged_attention_impl(cache_dtypes=["float8"])
        def nothing(q, k, v, table, starts, lengths, *, key_scale, value_scale):
            return jnp.zeros_like(q)
        """
    )
    flags = ["--paged-impl=kernels.py:nothing", "--attn-repro=out", "--attn-report=r.html"]
    ran = pytester.runpytest_subprocess("-p", "no:randomly", "-x", "--attn-only", *flags)
    ran.stdout.fnmatch_lines(["output is all zero", "layout: 7*", "again: pytest --paged-impl=*"])
    assert "layout: 7 sequences" in (pytester.path / "r.html").read_text()
    (script,) = (pytester.path / "out").iterdir()
    absent = "import runpy, sys; sys.modules['pytest_attn_conformance'] = None; "
    command = [sys.executable, "-c", absent + f"runpy.run_path({str(script)!r}, None, '__main__')"]
    alone = subprocess.run(command, capture_output=True, text=True)
    assert alone.returncode == 1 and "first at (0, 0, 0)" in alone.stdout, alone.stderr
