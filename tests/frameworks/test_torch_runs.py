"""PyTorch functions as a user meets them: declarations, messages, scripts and the built-ins."""

import json
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from pytest_attn_conformance import attention_impl

torch = pytest.importorskip("torch")

from benchmarks.detection.correct_torch import formula  # noqa: E402
from pytest_attn_conformance.frameworks.torch import axes  # noqa: E402

ROOT = Path(__file__).parents[2]

KERNELS = """
import torch
from pytest_attn_conformance import attention_impl

@attention_impl(framework="torch", layout="BNTH", dtypes=[torch.bfloat16])
def attention(q, k, v):
    k = k.as_strided(k.shape, k.contiguous().stride())
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
"""


def test_the_wrong_kind_of_array_gets_the_declaration_that_is_lacking(checked):
    import jax

    # Its code shows no framework.
    exec("def call(q, k, v): return kernel[0](q, k, v)", hidden := {"kernel": [formula]})
    undeclared = attention_impl(hidden["call"], layout="BNTH")
    hint = checked(undeclared)["gqa"].hint
    assert 'it runs on torch tensors. Declare framework="torch", or pass' in hint
    in_jax = attention_impl(
        lambda q, k, v: jax.nn.dot_product_attention(q, k, v), framework="torch"
    )
    assert 'Declare framework="jax"' in checked(in_jax)["default"].hint


def test_a_module_claims_the_keywords_of_its_forward(checked):
    class Attention(torch.nn.Module):
        def forward(self, q, k, v, is_causal=False):
            return formula(*(x.transpose(1, 2) for x in (q, k, v)), is_causal=is_causal).transpose(
                1, 2
            )

    suite = checked(Attention(), framework="torch", input="ordinary")
    assert suite["causal"].outcome == "passed" and not suite.named("bias|mask|window")


def test_a_custom_op_claims_the_keywords_of_its_function(checked):
    @torch.library.custom_op("conformance::attention", mutates_args=())
    def op(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return formula(q, k, v)

    suite = checked(attention_impl(op, framework="torch", layout="BNTH", gradients=False))
    assert suite["default"].outcome == "passed" and not suite.named("causal|scale")


def test_a_function_that_compiles_itself_allows_a_second_backward_pass(checked):
    compiled = torch.compile(lambda q, k, v: formula(q, k, v), backend="aot_eager")
    suite = checked(attention_impl(compiled, framework="torch", layout="BNTH"), input="ordinary")
    assert [suite[name].outcome for name in ("default", "second-backward")] == ["passed"] * 2


def test_a_result_with_no_gradient_is_told_to_declare_that(checked):
    function = attention_impl(
        lambda q, k, v: formula(q, k, v).detach(), framework="torch", layout="BNTH"
    )
    assert "gradients=False" in checked(function, diagnose=True)["default"].hint
    suite = checked(function, forward_only=True, input="ordinary")
    assert suite["second-backward"].outcome == "passed"


def test_the_hosts_settings_neither_matter_nor_change(checked):
    suite, state = checked(formula, input="ordinary"), torch.get_rng_state()
    with torch.no_grad():
        assert suite["default"].outcome == "passed" and not torch.is_grad_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.equal(state, torch.get_rng_state())


def test_a_script_needs_neither_jax_nor_the_plugin(pytester):
    pytester.makepyfile(kernels=KERNELS, jax="raise ImportError")
    case = "attn-conformance/attention[kernels:attention]::transforms[strides-permuted]"
    result = pytester.runpytest_subprocess("-p", "no:randomly", case, "--attn-repro=repro")
    result.assert_outcomes(failed=1)
    (script,) = (pytester.path / "repro").iterdir()
    blocked = "import runpy, sys; sys.modules['pytest_attn_conformance'] = None; "
    command = (sys.executable, "-c", f"{blocked}runpy.run_path({str(script)!r}, None, '__main__')")
    failing = pytester.run(*command)
    failing.stdout.fnmatch_lines(["output of the plain call: * elements differ", "  first at *"])
    pytester.makepyfile(kernels=KERNELS.replace("k = k.as", "_ = k.as"))
    assert (failing.ret, pytester.run(*command).ret) == (1, 0)


def run(pytester, *flags):
    result = pytester.runpytest_subprocess("-p", "no:randomly", "--attn-report=r.json", *flags)
    assert result.ret == 0
    suites = json.loads((pytester.path / "r.json").read_text())["suites"]
    return [case for suite in suites for case in suite["cases"]]


@pytest.mark.parametrize(
    ("name", "needs", "chosen", "faults"),
    [
        ("torch", "torch", "scale-negative+causal", ["a scale of 0 or less gives NaN"]),
        ("keras-torch", "keras", "scale-negative+causal", ["a scale of 0 or less gives NaN"]),
        (
            "onnxruntime",
            "onnxruntime",
            "causal+op-multihead or zero-length",
            ["last query sees every key", "length 0 returns zeros"],
        ),
    ],
)
def test_a_built_in_passes_and_finds_its_librarys_faults(
    pytester, monkeypatch, name, needs, chosen, faults
):
    if not find_spec(needs):
        pytest.skip(f"it needs {needs}")
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    pytester.makepyfile(jax="raise ImportError")
    small = "(attn_core or attn_masks) and not (long or block)"
    flags = (f"--attn-impl={name}", f"--lstm-impl={name}", "--attn-target=cpu")
    cases = run(pytester, *flags, "-k", f"{small} or {chosen}")
    assert sum(case["outcome"] == "passed" for case in cases) > 25
    reasons = " ".join(case["reason"] for case in cases if case["outcome"] == "known-failure")
    assert [fault for fault in faults if fault not in reasons] == []


def test_flex(checked):
    from pytest_attn_conformance.implementations import torch_flex

    with pytest.warns(UserWarning, match="without torch.compile"):
        suite = checked(torch_flex.attention, input="ordinary")
        assert suite[suite.named("bias+mask+causal+kv-lengths+gqa")[0]].outcome == "passed"


def test_every_released_id_still_spells_a_case(released_ids):
    assert released_ids("torch-ids.txt", target="cpu") > 400


def test_the_manual_names_every_value():
    page = (ROOT / "docs" / "pytorch.md").read_text()
    values = [*axes.PAIRED, *axes.RARE, *(value for axis in axes.AXES for value in axis.every)]
    assert [value for value in values if f"`{value}`" not in page] == []


def test_the_manuals_kernel_fails_as_the_manual_shows(checked):
    page = (ROOT / "docs" / "pytorch.md").read_text()
    source, console = (
        re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)[0]
        for language in ("python", "console")
    )
    exec(source, names := {})
    message = checked(names["attention"], target="cpu")["strides-last"].message
    assert [line for line in console.splitlines()[3:-1] if line not in message] == []


def test_the_cpus_flash_kernel_sums_dvalue_in_half_precision():
    """The cause of that known failure, without the suite. Every query gives one key all weight."""
    q = torch.zeros(1, 1, 100_000, 8, dtype=torch.bfloat16)
    v = torch.zeros(1, 1, 1, 8, dtype=torch.bfloat16, requires_grad=True)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    (fused,), (plain,) = (torch.autograd.grad(f(q, v, v).sum(), v) for f in (sdpa, formula))
    assert abs(plain - 100_000).max() < 400 and abs(fused - 100_000).min() > 10_000


def test_a_function_that_is_compiled_anew_for_each_input_gets_only_two(checked, monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **k: compile(f, backend="eager", **k))

    def reading(q, k, v):
        first = torch.compiler.disable(lambda: str(q.sum().item()))()
        return formula(q, k, v) * (len(first) > 0)

    def compiled(function):
        return checked(attention_impl(function, framework="torch", layout="BNTH"))["compile"]

    anew, once = compiled(reading), compiled(lambda q, k, v: formula(q, k, v))
    assert len(anew.passed_inputs) == 2 < len(once.passed_inputs)
    assert "hard inputs run only at" in anew.notes[0]


def test_a_failure_under_the_compiler_comes_without_its_trace(pytester):
    pytester.makeconftest(
        "import functools, torch, torch._dynamo\n"
        "torch.compile = functools.partial(torch.compile, backend='eager')"
    )
    pytester.makepyfile(mine="def attention(q, k, v, attn_mask=None):\n    return q * 2")
    case = "attn-conformance/attention[mine:attention]::transforms[compile]"
    result = pytester.runpytest_subprocess("--attn-impl=mine:attention", "--attn-no-diagnose", case)
    result.assert_outcomes(failed=1)
    result.stdout.no_fnmatch_line("*torch.__trace*")


def test_a_function_that_compiles_itself_gets_hard_inputs_in_place_of_varied_calls(checked):
    def plain(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    def host_of(function):
        declared = {"layout": "BNTH", "gradients": False, "dtypes": ["float32"], "head_dims": [8]}
        suite = checked(attention_impl(function, framework="torch", **declared))
        hosts = suite.suite.calls(suite.suite.pace).varied
        return suite[next(name for name in hosts if "+" in name and "x" not in name)]

    eager, compiled = host_of(plain), host_of(torch.compile(plain, backend="eager"))
    assert all("[" in name for name in eager.passed_inputs[1:]) and eager.passed_inputs[1:]
    assert "same-sign" in compiled.passed_inputs and "[" not in "".join(compiled.passed_inputs)
    assert compiled.notes == ["it compiles itself, so no call is varied"]
