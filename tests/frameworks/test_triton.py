"""Triton kernels with no GPU, in Triton's interpreter."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
triton = pytest.importorskip("triton")

SOURCE = (Path(__file__).parents[2] / "examples" / "pytorch" / "triton_flash.py").read_text()


@pytest.fixture
def kernel(checked, tmp_path):
    def load(old="", new="", **settings):
        assert old in SOURCE
        path = tmp_path / f"kernel{len(list(tmp_path.iterdir()))}.py"
        path.write_text(SOURCE.replace(old, new) if old else SOURCE)
        function = runpy.run_path(str(path))["attention"]
        return checked(function, target="cpu", input="ordinary", **settings)

    return load


def test_an_autotuned_kernel_passes_and_the_summary_names_the_interpreter(kernel):
    suite, launch = kernel(), triton.JITFunction.run
    for name in ("default", "float16", "causal", "strides-last"):
        assert suite[name].outcome == "passed"
    assert "Triton's interpreter ran its kernels" in suite.summary
    assert triton.JITFunction.run is launch


def test_what_the_interpreter_gets_wrong_is_unsupported(kernel):
    assert "wrongly in bfloat16" in kernel()["bfloat16"].reason
    cast = kernel(
        "weights.to(value.dtype), value", "weights.to(tl.bfloat16), value.to(tl.bfloat16)"
    )
    assert "wrongly in bfloat16" in cast["default"].reason
    assert (
        "lacks libdevice"
        in kernel("tl.exp(logits", "tl.extra.libdevice.exp(logits")["default"].reason
    )
    assert "without a GPU" in kernel()["compile"].reason


def test_faults_in_a_kernel_are_caught(kernel):
    assert kernel("n // G * vs[1]", "n // G * ks[1]")["strides-mixed"].outcome == "failed"
    assert kernel("outs, t, T, H", "outs, t, T - 1, H")["default"].kinds == ["not-finite"]


def test_the_interpreter_is_no_device_evidence(kernel):
    result = kernel(require="device")["default"]
    assert result.outcome == "failed" and "device evidence is required" in result.message
