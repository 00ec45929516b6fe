"""What is found out from a function's parameters, module and annotations. Nothing is called."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pytest_attn_conformance import attention_impl, paged_attention_impl
from pytest_attn_conformance.core import advice
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import operator_named, suite_for

VARLEN = "q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k"
UNIFIED = "q, k, v, out, cu_seqlens_q, max_seqlen_q, seqused_k, max_seqlen_k, block_table"


def function(parameters, body="np.exp(q)", **declared):
    exec(f"def kernel({parameters}): return {body}", names := {"np": np, "jnp": jnp})
    return attention_impl(names["kernel"], **declared) if declared else names["kernel"]


def suite(function, operator="attention", **settings):
    return suite_for(operator_named(operator), "mine", function, Settings("smoke", **settings))


def reading(found):
    declared = found.declaration
    return declared.convention, getattr(declared, "layout", "paged")


SIGNATURES = {
    "q, k, v, is_causal=False, scale=None": (None, "BTNH"),
    "q, k, v, out": (None, "BTNH"),
    "q, k, v, query_starts, key_value_starts": (None, "packed"),
    "q, keys, values, table, starts, lengths": (None, "paged"),
    "q, k, v, block_table, cu_seqlens_q, seqused_k, scale=None": (None, "paged"),
    "q, k, v, attn_mask=None": ("sdpa", "BNTH"),
    "q, k, v, dropout_p=0.0, is_causal=False": ("sdpa", "BNTH"),
    "q, k, v, softmax_scale=None": ("flash-attn", "BTNH"),
    "q, k, v, dropout_p=0.0, causal=False": ("flash-attn", "BTNH"),
    "q, k, v, window_size=(-1, -1)": ("flash-attn", "BTNH"),
    f"{VARLEN}, block_table=None": ("flash-attn", "packed"),
    # In version 4, and in vLLM's fork.
    "q, k, v, qv=None, cu_seqlens_q=None, cu_seqlens_k=None": ("flash-attn", "packed"),
    "q, k, v, max_seqlen_q, cu_seqlens_q, max_seqlen_k, cu_seqlens_k=None, seqused_k=None, "
    "block_table=None, out=None, k_descale=None, fa_version=2": ("flash-attn", "packed"),
    "q, k_cache, v_cache, cache_seqlens=None, page_table=None": ("flash-attn", "paged"),
    "q, k_cache, v_cache, cache_seqlens": ("flash-attn", "BTNH"),
    UNIFIED: ("vllm", "paged"),
    "q, k, v, cu_seqlens_q, seqused_k, block_table, causal": ("vllm", "paged"),
    "q, kv_cache, qo_indptr, indptr, indices, last_page_len": ("flashinfer", "paged"),
    "q, kv_cache, indptr, indices, last_page_len, causal, return_lse": ("flashinfer", "paged"),
}


@pytest.mark.parametrize("parameters", SIGNATURES, ids=range(len(SIGNATURES)))
def test_the_parameters_decide_the_convention_and_the_operator(parameters):
    assert reading(suite(function(parameters))) == SIGNATURES[parameters]


def test_the_flag_chooses_between_the_forms_of_one_function():
    varlen = function(f"{VARLEN}, block_table=None")
    assert reading(suite(varlen, "paged")) == ("flash-attn", "paged")
    assert "--paged-impl" in "\n".join(advice.notes(suite(varlen)))
    with pytest.raises(ValueError, match="its signature is one of attention, not of paged"):
        suite(function("q, k, v, attn_mask=None"), "paged")


def test_the_header_says_what_was_recognised_and_what_will_be_passed():
    flash = function("q, k, v, softmax_scale=None, causal=False, softcap=0.0, deterministic=False")
    assert advice.recognised(suite(attention_impl(flash, unsupported=["softcap"]))) == [
        "recognised: the flash-attn convention, on NumPy arrays, with a query [B,T,N,H]",
        "passed: softmax_scale, causal",
    ]
    assert advice.recognised(suite(function("q, k, v", "jnp.exp(q)"))) == []


@pytest.mark.parametrize(
    ("parameters", "readings"),
    [
        ("q, k, v, causal=False", ['{"is_causal": "causal"}', "--attn-convention=flash-attn"]),
        ("q, k, v, attn_mask=None, softmax_scale=None", ["=sdpa", "=flash-attn"]),
        ("q, k, v, softmax_scale=None, window_size=-1", ["pass softmax_scale, window_size"]),
        ("q, k, v, causal=False, softcap=0.0, sm_scale=None", ['"sm_scale"', "=flash-attn"]),
    ],
    ids=["one common name", "two families", "a window of one number", "a name of neither"],
)
def test_two_readings_stop_the_run_and_are_both_named(parameters, readings):
    with pytest.raises(ValueError) as raised:
        suite(function(parameters))
    assert [line for line in readings if line not in str(raised.value)] == []


def test_each_named_line_settles_it():
    causal = function("q, k, v, causal=False")
    assert suite(causal, convention="flash-attn").declaration.causal_alignment == "bottom-right"
    mapped = suite(attention_impl(causal, keywords={"is_causal": "causal"}))
    assert mapped.declaration.causal_alignment == "top-left"


def test_a_declaration_that_describes_the_call_is_not_read_again():
    names = {"is_causal": "causal", "scale": "softmax_scale"}
    mapped = function("q, k, v, causal=False, softmax_scale=None", keywords=names)
    packed = function("q, k, v, cu_seqlens_q, cu_seqlens_k, is_causal=False", layout="packed")
    assert [reading(suite(f)) for f in (mapped, packed)] == [(None, "BTNH"), (None, "packed")]


def test_a_name_that_is_declared_out_does_not_make_a_function_a_familys():
    parameters = "q, k, v, scale=None, is_causal=False, dropout_p=0.0"
    assert reading(suite(function(parameters, unsupported=["dropout"]))) == (None, "BTNH")
    booleans = function("q, k, v, attn_mask=None", unsupported=["bias"])
    assert reading(suite(booleans)) == ("sdpa", "BNTH")
    paged = paged_attention_impl(function("q, k, v, pages, starts, cache_seqlens"))
    assert reading(suite(paged)) == (None, "paged")


@pytest.mark.parametrize(
    ("parameters", "error"),
    [
        ("qkv, dropout_p=0.0, softmax_scale=None", r"begin \(qkv, dropout_p, softmax_scale\)"),
        ("qkv, cu_seqlens, max_seqlen, softmax_scale=None", "Take them apart"),
        ("q, kv, cu_seqlens_q, cu_seqlens_k", "Take them apart"),
        ("q, k_cache, v_cache, block_tables, context_lens, scale", "it cannot be called as"),
    ],
    ids=["qkv", "varlen qkv", "varlen kv", "lengths after the table"],
)
def test_a_signature_that_only_resembles_one_is_refused(parameters, error):
    with pytest.raises(ValueError, match=error):
        suite(function(parameters))


def test_the_summary_says_what_the_convention_does_not_try():
    def notes(parameters):
        return "\n".join(advice.notes(suite(function(parameters))))

    assert "**kwargs does not get dropout_p, causal, " in notes("q, k, v, softmax_scale, **kwargs")
    cache = notes("q, k_cache, v_cache, cache_seqlens=None, page_table=None, causal=False")
    assert "no page table is not checked" in cache


def test_a_declaration_adds_to_a_convention_and_wins_over_it():
    declared = function(
        "q, k, v, softmax_scale=None, causal=False, splits=1, extra=None",
        dtypes=["float32"],
        unsupported=["gqa"],
        strict=["residual-layout"],
        axes={"splits": [1, 2]},
        keywords={"bias": "extra"},
        on={"cpu": {"unsupported": ["mqa"]}},
    )
    found = suite(declared)
    assert found.declaration.unsupported == ("unbatched", "dropout+softcap", "mqa")
    assert (found.declaration.dtypes, found.declaration.loose) == (
        ("float32",),
        ("residual-empty",),
    )
    assert advice.recognised(found)[1] == "passed: softmax_scale, causal, extra, splits"
    assert "bottom-right" not in found.unclaimed


def test_a_named_convention_has_to_fit():
    with pytest.raises(ValueError, match=r"\(q, k, v\) are not those of the flashinfer convention"):
        suite(function("q, k, v"), convention="flashinfer")
    with pytest.raises(ValueError, match=r'vllm convention is for framework="torch" or .* is jax'):
        suite(function(UNIFIED, "jnp.exp(q)"))
    with pytest.raises(ValueError, match=r"missing a required .*argument: 'workspace'"):
        suite(function(f"{UNIFIED}, workspace"))


def test_a_function_that_is_declared_for_another_operator_works_as_attention():
    paged = paged_attention_impl(function("a, b, c, d, e, f", "np.exp(a)"))
    assert suite(paged).label == "paged[mine]"


def in_numpy(q, k, v):
    return np.exp(q)


def in_jax(q, k, v):
    return jax.nn.softmax(q / np.sqrt(8))


def imports_late(q, k, v):
    import jax.scipy

    return jax.scipy.special.expit(np.exp(q))


def annotated(q: jax.Array, k, v):
    return in_numpy(q, k, v)


def misannotated(q: np.ndarray, k, v):
    return in_jax(q, k, v)


def any_array(q, k, v):
    return q.__array_namespace__().exp(q) * np.exp(0)


def calling(helper, q, k, v):
    return helper(q, k, v)


class Layer:
    def __call__(self, q, k, v):
        return self.attend(q)

    def attend(self, q):
        return np.exp(q)


FRAMEWORKS = {
    "its code": (in_numpy, "numpy"),
    "a helper's code": (lambda q, k, v: in_numpy(q, k, v), "numpy"),
    "a partial's argument": (partial(calling, in_numpy), "numpy"),
    "a method": (Layer(), "numpy"),
    "numpy beside jax": (in_jax, "jax"),
    "jit": (jax.jit(in_numpy), "jax"),
    "a late import": (imports_late, "jax"),
    "an annotation": (annotated, "jax"),
    "a loose annotation": (misannotated, "jax"),
    "any array": (any_array, "jax"),
    "no sign": (function("q, k, v", "q"), "jax"),
}


@pytest.mark.parametrize("sign", FRAMEWORKS)
def test_the_framework_is_read_from_the_function(sign):
    """To take a JAX function for NumPy's would leave its gradients unchecked."""
    kernel, framework = FRAMEWORKS[sign]
    assert suite(kernel).declaration.framework == framework


def test_the_function_decides_the_operator_of_an_id_a_flag_and_a_known_failure(pytester):
    pytester.makepyfile(kernels=f"import numpy as np\ndef paged({UNIFIED}): np.exp(0)")
    id = "attn-conformance/paged[kernels:paged]::core[default]"
    flags = "--attn-impl=kernels:paged", "--attn-known-failures=known.toml", id
    first = pytester.runpytest_subprocess(*flags, "--attn-known-failures-update")
    first.assert_outcomes(xfailed=1)
    second = pytester.runpytest_subprocess(*flags).stdout
    second.fnmatch_lines(["  recognised: the vllm convention*", "*1 xfailed*"])
    second.no_fnmatch_line("*suites not in this run*")
