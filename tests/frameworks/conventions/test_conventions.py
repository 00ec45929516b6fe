"""Each convention passes a correct function undeclared, and catches a fault in each keyword."""

import functools
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_attn_conformance import attention_impl, check, paged_attention_impl

torch = pytest.importorskip("torch")
import family_kernels as kernels  # noqa: E402

HERE = Path(__file__).parent
sdpa = torch.nn.functional.scaled_dot_product_attention
SIGNATURES = {
    "sdpa": "sdpa",
    **dict.fromkeys(("flash_2", "flash_4", "flash_varlen", "flash_unpaged_kvcache"), "flash-attn"),
    **dict.fromkeys(("flash_2_kvcache", "flash_3_kvcache", "flash_varlen paged"), "flash-attn"),
    **dict.fromkeys(("eager", "fused"), "transformers"),
    "unified": "vllm",
    **dict.fromkeys(("flashinfer_prefill", "flashinfer_decode"), "flashinfer"),
}


@pytest.mark.parametrize("signature", SIGNATURES)
def test_a_correct_function_passes_undeclared(signature):
    """`.ci/frameworks` runs their standard level."""
    name, _, operator = signature.partition(" ")
    result = check(
        getattr(kernels, name), operator=operator or None, level="smoke", input="ordinary"
    )
    assert result.ok, result
    assert f"recognised: the {SIGNATURES[signature]} convention, on torch tensors" in str(result)


def always(value):
    return lambda _: value


def if_given(change):
    return lambda x: x if x is None else change(x)


def side(index, change):
    return lambda window: tuple(change(n) if i == index else n for i, n in enumerate(window))


def longer(n):
    return n + 1 if n is not None and n >= 0 else n


def shorter(lengths):
    return (lengths - 1).clamp(min=1)


OF_A_FLASH_CALL = {
    "softmax_scale ignored": always(None),
    "softmax_scale None is 1": lambda x: 1.0 if x is None else x,
    "causal ignored": always(False),
    "window_size ignored": always((-1, -1)),
    "window_size left off by one": side(0, longer),
    "window_size left -1 is 0": side(0, lambda n: max(n, 0)),
    "window_size left 0 is unbounded": side(0, lambda n: n or -1),
    "softcap ignored": always(0.0),
    "softcap 0 is a cap": lambda x: x or 1e-6,
}
OF_A_DENSE_CALL = OF_A_FLASH_CALL | {
    "dropout_p ignored": always(0.0),
    "softmax_scale 0 is None": lambda x: x or None,
    "window_size right off by one": side(1, longer),
    "window_size right 0 is unbounded": side(1, lambda n: n or -1),
    "window_size one -1 is both": lambda window: (-1, -1) if -1 in window else window,
    "window_size a lone left -1 is 0": lambda w: (0, w[1]) if w[0] < 0 <= w[1] else w,
    "return_attn_probs ignored": always(False),
}
FAULTS = {
    "sdpa": {
        "attn_mask ignored": always(None),
        "attn_mask inverted": if_given(lambda x: ~x if x.dtype == torch.bool else x),
        "attn_mask booleans are added": if_given(lambda x: x.float()),
        "dropout_p ignored": always(0.0),
        "is_causal ignored": always(False),
        "scale ignored": always(None),
        "scale 0 is None": lambda x: x or None,
        "enable_gqa ignored": always(False),
    },
    "flash_2": OF_A_DENSE_CALL | {"alibi_slopes reversed": if_given(lambda x: x.flip(0))},
    "flash_4": {
        "learnable_sink ignored": always(None),
        "window_size None is 0": lambda window: tuple(n or 0 for n in window),
        "window_size 0 is None": lambda window: tuple(n or None for n in window),
        "return_lse ignored": always(False),
    },
    "flash_varlen": OF_A_DENSE_CALL
    | {
        "cu_seqlens_k off by one": lambda x: (x - 1).clamp(min=0),
        "max_seqlen_k short": lambda n: n - 1,
    },
    "flash_2_kvcache": OF_A_FLASH_CALL
    | {
        "k ignored": always(None),
        "v ignored": if_given(torch.zeros_like),
        "cache_seqlens off by one": shorter,
        "block_table ignored": lambda table: table.sort().values,
        "return_softmax_lse ignored": always(False),
    },
    "flash_3_kvcache": {
        "causal ignored": always(False),
        "causal is always true": always(True),
        "attention_chunk ignored": always(0),
        "cu_seqlens_k_new off by one": if_given(lambda x: (x - 1).clamp(min=0)),
    },
    "eager": {
        "attention_mask ignored": always(None),
        "scaling ignored": always(None),
        "dropout ignored": always(0.0),
        "softcap ignored": always(None),
    },
    "fused": {
        "is_causal ignored for the module's": always(None),
        "is_causal None is True": lambda x: x is not False,
        "is_causal None is False": bool,
        "sliding_window ignored": always(None),
        "sliding_window off by one": if_given(longer),
        "s_aux ignored": always(None),
        "position_bias ignored": always(None),
    },
    "unified": {name: x for name, x in OF_A_FLASH_CALL.items() if "None" not in name}
    | {
        "out not written": torch.empty_like,
        "seqused_k off by one": shorter,
        "max_seqlen_k short": lambda n: n - 1,
        "block_table ignored": lambda table: table.sort().values,
        "k_descale ignored": always(None),
        "v_descale ignored": always(None),
        "causal is always true": always(True),
        "alibi_slopes ignored": always(None),
        "qq_bias transposed": if_given(lambda x: x.T),
        "chunk_lookback ignored": always(-1),
        "sinks ignored": always(None),
    },
    "flashinfer_prefill": {
        "paged_kv_indices ignored": lambda pages: pages.sort().values,
        "paged_kv_last_page_len off by one": shorter,
        "paged_kv_last_page_len full is 0": lambda n: n % 16,
        "causal ignored": always(False),
        "sm_scale ignored": always(None),
        "window_left ignored": always(-1),
        "window_left off by one": longer,
        "window_left -1 is 0": lambda n: max(n, 0),
        "window_left 0 is unbounded": lambda n: n or -1,
        "logits_soft_cap ignored": always(None),
        "k_scale ignored": always(None),
        "v_scale ignored": always(None),
        "sinks ignored": always(None),
        "return_lse ignored": always(False),
        "causal is always true": always(True),
        "custom_mask ignored": always(None),
    },
}


def planted(kernel, name, change):
    @functools.wraps(kernel)
    def faulty(*args, **kwargs):
        bound = inspect.signature(kernel).bind(*args, **kwargs)
        bound.apply_defaults()
        bound.arguments[name] = change(bound.arguments[name])
        return kernel(*bound.args, **bound.kwargs)

    return faulty


@pytest.mark.parametrize("name", FAULTS)
def test_the_standard_plan_catches_a_fault_in_each_keyword(checked, name):
    kernel, fault = getattr(kernels, name), {}

    @functools.wraps(kernel)
    def switched(*args, **kwargs):
        return fault.get("kernel", kernel)(*args, **kwargs)

    suite = checked(switched)
    cases = suite.suite.plan.cases
    runs = [case for case in (*cases, *suite.suite.varied_calls) if not case.has("paths|compile")]
    runs.sort(key=lambda run: (run.varied, suite.suite.run_bytes(run), len(run.name)))

    def first_to_fail(label):
        fault["kernel"] = planted(kernel, label.split()[0], FAULTS[name][label])
        # To save time. A window that is open on one side shows only in some larger calls.
        hinted = [
            word for word in ("window", "scale-zero") if word in label.replace("e 0", "e-zero")
        ]
        chosen = [cases[0], *(run for run in runs if all(map(run.has, hinted)))]
        return next((run for run in chosen if suite.checker.verdict(run).findings), None)

    caught = {label: first_to_fail(label) for label in FAULTS[name]}
    assert [label for label, run in caught.items() if run is None] == []
    fault.clear()
    assert [label for label, run in caught.items() if not suite.checker.verdict(run).passed] == []


@pytest.mark.parametrize("name", ["flash_3_kvcache", "unified", "flashinfer_prefill"])
def test_a_family_gets_the_values_of_a_latent_cache_as_a_view_of_its_keys(name):
    latent = paged_attention_impl(getattr(kernels, name), latent=[(48, 32)])
    result = check(latent, cases=["core[default]", "core[decode+mqa-128x1]"], input="ordinary")
    assert result.ok, result


def test_a_function_that_asks_its_module_by_getattr_gets_causal_calls():
    def never(module, query, key, value, attention_mask, **kwargs):
        causal = getattr(module, "is_causal", True)
        return kernels.fused(module, query, key, value, attention_mask, is_causal=causal and False)

    assert check(never, cases=["core[default]"]).ok
    assert not check(never, cases=["masks[square+causal]"]).ok


def test_the_readmes_function_fails_as_the_readme_shows(pytester):
    page = (HERE.parents[2] / "README.md").read_text().partition("`mine.py`")[2]
    source, _, console = page.split("```")[1:4]
    pytester.makepyfile(mine=source.removeprefix("python"))
    command, *shown = console.removeprefix("console\n").splitlines()
    printed = pytester.runpytest_subprocess(*command.split()[2:]).stdout.lines
    assert [line for line in shown if line != "..." and line not in printed] == []


def test_pytorchs_own_function_is_checked_by_its_import_path():
    result = check("torch.nn.functional:scaled_dot_product_attention", level="smoke")
    assert result.ok and "passed: attn_mask, dropout_p, is_causal, scale, enable_gqa" in str(result)


def test_a_fault_that_the_built_in_lists_is_said_to_be_pytorchs():
    def wrapper(q, k, v, attn_mask=None, is_causal=False, scale=None):
        return sdpa(q, k, v, attn_mask, 0.0, is_causal, scale=scale)

    def own(q, k, v, attn_mask=None, is_causal=False, scale=None):
        return kernels.sdpa(q, k, v, attn_mask, 0.0, is_causal, scale) / (scale != 0)

    cases = {"cases": ["edges[scale-zero+causal]"], "input": "ordinary"}
    assert "is a fault of torch's scaled_dot" in check(sdpa, **cases).failures[0].message
    assert "is probably a fault of torch's" in check(wrapper, **cases).failures[0].message
    assert "built-in" not in check(own, **cases).failures[0].message


def test_keys_may_be_repeated_where_one_heads_gradient_overflows_and_their_sum_does_not():
    def repeating(q, k, v, attn_mask=None, dropout_p=0.0, scale=None, enable_gqa=False):
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        return sdpa(q, k, v, attn_mask, dropout_p, scale=scale)

    case = "pairs[float16+scale-custom+mask-per-example+mqa+overflow+dropout]"
    assert check(repeating, cases=[case], input="overflow").ok


def test_a_torch_function_that_does_not_show_its_layout_stops_the_run():
    def plain(q: torch.Tensor, k, v, is_causal=False):
        return kernels.sdpa(q, k, v, is_causal=is_causal)

    with pytest.raises(ValueError, match=r'convention="sdpa" .*\n.* layout="BTNH"'):
        check(plain)
    assert check(plain, convention="sdpa", cases=["masks[causal]"]).ok
    assert not check(attention_impl(plain, layout="BTNH"), cases=["masks[causal]"]).ok


def test_the_call_shows_strides_and_a_wrong_shape_is_in_the_familys_layout():
    first = functools.wraps(kernels.flash_2_kvcache)(lambda q, *others, **keywords: q[:, 0])
    message = check(first, cases=["transforms[decode+strides-sliced]"]).failures[0].message
    assert "output is bfloat16[7, 2, 32], want bfloat16[7, 1, 2, 32]" in message
    assert "k_cache=bfloat16[24, 256, 2, 32] with strides (49152, 192, 96, 1)" in message
    assert "cache_seqlens=int32[7] holding [" in message


@pytest.mark.parametrize("name", ["flash_2_kvcache", "fused"])
def test_a_script_makes_the_familys_call_without_the_plugin(tmp_path, monkeypatch, name):
    source = (HERE / "family_kernels.py").read_text()
    module = tmp_path / f"{name}.py"
    module.write_text(source.replace("(behind <= left)", "(behind < left)"))
    monkeypatch.chdir(tmp_path)
    case = "masks[square+causal+window-left]" if name == "fused" else "masks[window-short+write]"
    assert not check(f"{name}.py:{name}", cases=[case], input="ordinary", repro="scripts").ok
    (script,) = tmp_path.glob("scripts/*.py")
    without = "import runpy, sys; sys.modules['pytest_attn_conformance'] = None"
    command = [
        sys.executable,
        "-B",
        "-c",
        f"{without}; runpy.run_path({str(script)!r}, None, '__main__')",
    ]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (1, "") and "first at" in ran.stdout
    module.write_text(source)
    assert subprocess.run(command).returncode == 0
