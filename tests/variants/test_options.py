"""An option of one's own is planned, judged and explained like one of the contract's."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import variant_kernels as kernels
from pytest_attn_conformance.implementations import reference
from variant_kernels import OPTIONS

from pytest_attn_conformance import (
    Option,
    assert_attention_close,
    attention_impl,
    check,
    paged_attention_impl,
)
from pytest_attn_conformance.core import pieces

FEW = {"framework": "numpy", "dtypes": ["float32"], "head_dims": [8], "options": OPTIONS}
SMALL = ["paths", "wide-long", "tall-long", "square-long", "batched-many"]
FORMS = {
    "dense": attention_impl(**FEW, unsupported=[*SMALL, "unbatched"]),
    "packed": attention_impl(**FEW, layout="packed", unsupported=SMALL),
    "paged": paged_attention_impl(**FEW, page_sizes=[16], unsupported=["paths", "ragged-long"]),
}


def declared(form, fault=None):
    return FORMS[form](getattr(kernels, form)(fault))


@cache
def message(form, fault, case):
    result = check(declared(form, fault), cases=[f"core[{case}]"], input="ordinary")
    return result.failures[0].message


@pytest.mark.parametrize("form", FORMS)
def test_a_correct_kernel_passes_and_each_fault_fails_in_the_plans_own_cases(checked, form):
    fault, kernel = [None], getattr(kernels, form)

    def switched(*arrays, **options):
        return kernel(*fault)(*arrays, **options)

    switched.__wrapped__ = kernel()
    run = checked(FORMS[form](switched), "paged" if form == "paged" else "attention")
    cases = [case for case in run.cases.values() if case.has("step|decay")]
    assert len(cases) > 10 and all(run.checker.verdict(case).passed for case in cases)
    for fault[0] in ("not with decay", "not with groups", "key head", "unaligned"):
        assert any(run.checker.verdict(case).findings for case in cases), fault


@pytest.mark.parametrize("form", FORMS)
def test_a_failure_names_the_misreading_and_shows_the_keys_seen(form):
    lost = message(form, "not with decay", "step-2+decay-0.25")
    assert "matches the oracle when step is ignored" in lost
    assert ("should read keys" if form == "paged" else "and should see") in lost
    assert "decay goes by the key head" in message(form, "key head", "gqa+decay-0.25")


def test_ids_patterns_and_the_smoke_level_have_it(checked):
    run = checked(attention_impl(declared("dense"), unsupported=["step-3+causal"]), level="smoke")
    assert (
        run.named("step+causal+gqa") and run.named("decay-0.25") and not run.named("step-3+causal")
    )
    assert not run.suite.parameters.never_passed()


def test_one_with_no_default_is_passed_in_every_case(checked):
    run = checked(attention_impl(lambda q, k, v, *, step, decay=None: q, **FEW))
    assert not run.named("!step") and run.named("!decay")


def test_a_value_that_small_shapes_hide_meets_the_other_options_in_large_ones(checked):
    options = {"span": Option([64], sees=lambda span, head, query, key: key < span)}
    function = attention_impl(
        lambda q, k, v, *, span=None, is_causal=False, mask=None, scale=None: q, options=options
    )
    for other in ("causal", "mask-keys", "scale-custom", "gqa", "float16", "vmap-all"):
        assert checked(function).named(f"span+square-blocks+{other}"), other
    assert checked(function, level="smoke").named("span+square-blocks")


def test_gradients_are_judged():
    def kernel(q, k, v, *, decay=None, backward_too=True):
        i, j, head = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1]), jnp.arange(6) % 4
        bias = -(decay or 0.0) * head[:, None, None] * abs(i - j)
        right, plain = reference.attention(q, k, v, bias=bias), reference.attention(q, k, v)
        return right if backward_too else plain + jax.lax.stop_gradient(right - plain)

    declare = attention_impl(options={"decay": OPTIONS["decay"]})
    cases = {"cases": ["core[decay-0.25]"], "input": "ordinary", "diagnose": False}
    assert check(declare(kernel), **cases).ok
    forward_only = declare(
        lambda q, k, v, decay=None: kernel(q, k, v, decay=decay, backward_too=False)
    )
    assert check(forward_only, **cases).failures[0].message.startswith("dquery differs")


def sees(rule):
    return {"step": Option([2], sees=rule)}


BAD = {
    "raises": (sees(lambda x, h, i, j: i > j and j), r"option step=2: sees\(.*raised ValueError"),
    "arity": (sees(lambda i, j: i > j), r"option step=2: sees\(value, head, query, key\) raised"),
    "few heads": (sees(lambda x, h, i, j: np.ones(8, bool)[h]), "heads up to 639.*declare heads="),
    "shape": (sees(lambda x, h, i, j: np.ones((3, 3), bool)), r"step=2: sees returns the shape"),
    "dtype": (sees(lambda x, h, i, j: (i - j) % x), "step=2: sees returns int64, want booleans"),
    "nothing": (sees(lambda x, h, i, j: None), "step=2: sees returns object, want booleans"),
    "a mask": ({"step": Option([2], bias=lambda x, h, i, j: i > j)}, "bool, want numbers"),
    "NaN": ({"step": Option([2], bias=lambda x, h, i, j: 0 / (i - j))}, "step: bias returns NaN"),
    "inert": (sees(lambda x, h, i, j: abs(i - j) < 8192), "step changes no result"),
    "blind": (sees(lambda x, h, i, j: j < 0), "step changes no result"),
    "level": ({"step": Option([2], bias=lambda x, h, i, j: x * h)}, "step changes no result"),
    "no rule": ({"step": Option([2])}, "step needs sees= or bias="),
    "no list": ({"step": Option(2, sees=max)}, "options takes a list for step"),
    "None": ({"step": Option([None, 2], sees=max)}, "step is absent by default"),
    "no Option": ({"step": [2]}, "options takes an Option for step"),
    "lacking": ({"dilation": OPTIONS["step"]}, "'dilation', which the function lacks"),
    "taken": ({"window": OPTIONS["step"]}, "already uses the word 'window'"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_option_stops_the_run_before_any_call(name):
    options, words = BAD[name]
    with pytest.raises(ValueError, match=words):
        declared = {"options": options, "dtypes": ["float32"], "head_dims": [8]}
        check(attention_impl(lambda q, k, v, step=None: pytest.fail("called"), **declared))


def test_one_that_only_later_heads_have_is_no_bad_one(checked):
    options = sees(lambda x, head, i, j: (head < 8) | (abs(i - j) < x))
    function = attention_impl(lambda q, k, v, step=None: q, options=options, heads=[(16, 4)])
    assert checked(function, level="smoke").named("step-2+wide")


@pytest.mark.parametrize("low", [-1e9, float(np.finfo(np.float32).min)])
def test_a_bias_that_is_a_finite_mask_leaves_the_bounds_as_they_are(low):
    def bias(shift, head, i, j):
        return np.where(j <= i - shift, 0, low).astype(np.float32)

    def kernel(factor):
        def function(q, k, v, *, shift=0, alibi_slopes=None):
            added = bias(shift, 0, np.arange(q.shape[1])[:, None], np.arange(k.shape[1]))
            v = factor * v - jax.lax.stop_gradient((factor - 1) * v)
            return reference.attention(q, k, v, bias=added * bool(shift), alibi_slopes=alibi_slopes)

        return attention_impl(function, options={"shift": Option([1], bias=bias)})

    cases = {"input": "ordinary", "diagnose": False}
    assert check(kernel(1), cases=["core[shift-1]", "core[alibi_slopes]"], **cases).ok
    assert not check(kernel(2), cases=["core[shift-1]"], **cases).ok


def test_a_table_by_head_needs_only_the_declared_heads(checked):
    options = sees(lambda x, head, i, j: abs(i - j) <= np.arange(8)[head])
    function = attention_impl(lambda q, k, v, step=None: q, options=options, heads=[(8, 2)])
    assert checked(function).named("step-2")


def test_the_assertion_takes_it_also_in_pieces(monkeypatch):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 40, 6, 8), np.float32)
    arrays, values = (q, k[:, :, :2], v[:, :, :2]), {"step": 3, "decay": 0.25}
    for whole_up_to in (1e9, 0):
        monkeypatch.setattr(pieces, "WHOLE_UP_TO", whole_up_to)
        assert_attention_close(
            kernels.dense()(*arrays, **values), *arrays, options=OPTIONS, **values
        )
        wrong = kernels.dense("key head")(*arrays, **values)
        with pytest.raises(AssertionError, match="output differs"):
            assert_attention_close(wrong, *arrays, options=OPTIONS, **values)
    with pytest.raises(ValueError, match=r'options={"step": Option'):
        assert_attention_close(wrong, *arrays, step=OPTIONS["step"])


def test_a_script_runs_without_the_plugin(tmp_path, monkeypatch):
    source = Path(kernels.__file__).read_text() + (
        "from pytest_attn_conformance import attention_impl\n"
        "kernel = attention_impl(dense('longer step'), framework='numpy', options=OPTIONS)\n"
    )
    (tmp_path / "stepping.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    assert not check("stepping.py:kernel", cases=["core[step-2]"], input="ordinary", repro="r").ok
    (script,) = tmp_path.glob("r/*.py")
    without = "import runpy, sys; sys.modules['pytest_attn_conformance'] = None"
    command = f"{without}; runpy.run_path({str(script)!r}, None, '__main__')"
    ran = subprocess.run([sys.executable, "-c", command], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (1, "") and "first at" in ran.stdout
