"""The fla convention, and linear attention's bounds against kernels that round as real ones do."""

import re
from pathlib import Path

import pytest

from pytest_attn_conformance import assert_linear_attention_close, check, linear_attention_impl

torch = pytest.importorskip("torch")
from benchmarks.detection.linear.correct import KERNELS  # noqa: E402
from benchmarks.detection.linear.faults import FAULTS  # noqa: E402

DECAYS = ["head", "channel"]
kernel = KERNELS["chunked-128"]


def chunk_gated_delta_rule(
    q,
    k,
    v,
    g,
    beta,
    scale=None,
    initial_state=None,
    output_final_state=False,
    use_qk_l2norm_in_kernel=False,
    cu_seqlens=None,
):
    options = {"scale": scale, "normalize_qk": use_qk_l2norm_in_kernel, "starts": cu_seqlens}
    output, state = kernel(q, k, v, log_decay=g, beta=beta, initial_state=initial_state, **options)
    return output, state if output_final_state else None


def test_a_function_with_flas_signature_needs_no_adapter():
    result = check(chunk_gated_delta_rule, level="smoke", input="ordinary", framework="torch")
    assert result.ok, result
    assert "recognised: the fla convention" in str(result)
    passed = (
        "g, beta, scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens"
    )
    assert f"passed: {passed}" in str(result)


def test_the_manuals_kernel_fails_as_its_page_shows(pytester):
    page = (Path(__file__).parents[2] / "docs" / "linear.md").read_text()
    source, console = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    pytester.makepyfile(mine=source)
    command, *shown = console.splitlines()
    printed = pytester.runpytest_subprocess(*command.split()[2:], "-pno:randomly").stdout.str()
    assert [line for line in shown if line != "..." and line not in printed] == []


def test_its_name_or_gk_says_that_the_decay_is_by_channel(checked):
    def chunk_kda(q, k, v, g, beta, output_final_state=False): ...

    def both(q, k, v, g=None, gk=None, output_final_state=False):
        assert (g is None or g.ndim == 3) and (gk is None or gk.ndim == 4)
        return kernel(q, k, v, log_decay=gk if g is None else g)

    assert not checked(chunk_kda, "linear").named("!decay-channel")
    run = checked(both, "linear", framework="torch", input="ordinary")
    assert [run[name].outcome for name in ("default", "decay-head", "decay-channel")] == [
        "passed"
    ] * 3


@pytest.mark.parametrize(
    "case",
    [
        "bfloat16+tokens-1100+beta+batch-of-one+same-keys",
        "float16+decay-channel+beta+initial-state+alike-keys",
        "float16+decay-head+beta+initial-state+normalized+packed+large-state",
        "decay-head+beta+mixed-decay",
        "bfloat16+decay-head+initial-state+autocast-float32",
    ],
)
def test_a_chunked_kernel_in_half_precision_passes(checked, case):
    half = linear_attention_impl(KERNELS["chunked-half"], decays=DECAYS, framework="torch")
    run = checked(
        half, "linear", input=case.rpartition("+")[2].replace("autocast-float32", "ordinary")
    )
    assert run[case].outcome == "passed"


def test_decoding_meets_the_largest_heads(checked):
    faulty = FAULTS["decode-two-key-blocks"].function
    run = checked(faulty, "linear", framework="torch", input="ordinary")
    (case,) = run.named("tokens-1+dims-256x256|dims-192x160")
    assert run[case].outcome == "failed"


def test_training_without_a_final_state_is_checked(checked):
    def faulty(q, k, v, g, beta, output_final_state=False):
        output, state = kernel(q, k, v, log_decay=g, beta=beta)
        return (output, state) if output_final_state else (2 * output, None)

    result = checked(faulty, "linear", framework="torch", input="ordinary")["decay-head+beta"]
    assert "gradient" in result.kinds


def test_a_wrong_shape_is_said_once(checked):
    def stateless(query, key, value):
        return kernel(query, key, value)[0]

    result = checked(stateless, "linear", framework="torch")["default"]
    assert result.message.count("final_state is missing") == 1


@pytest.mark.parametrize(("name", "dtype"), [("half", "bfloat16"), ("128", "float32")])
def test_positive_arrays_and_the_gradient_of_a_sum_raise_no_alarm(name, dtype):
    torch.manual_seed(0)
    shapes = dict.fromkeys(("query", "key", "value"), (1, 200, 2, 64)) | {"beta": (1, 200, 2)}
    x = {
        n: torch.rand(s, dtype=getattr(torch, dtype), requires_grad=True) for n, s in shapes.items()
    }
    options = {"log_decay": -0.05 * torch.rand(1, 200, 2), "normalize_qk": True}
    results = KERNELS[f"chunked-{name}"](**x, **options)
    results[0].sum().backward()
    given = {**x, **options, "cotangent": torch.ones_like(results[0])}
    assert_linear_attention_close(results, **given, gradients={n: x[n].grad for n in x})
    with pytest.raises(AssertionError, match="dkey differs"):
        assert_linear_attention_close(results, **given, gradients={"key": 2 * x["key"].grad})
