"""Triton kernels with no GPU, in Triton's interpreter."""

import inspect
import runpy

import pytest
from triton_kernels import FLASH, load

from pytest_attn_conformance.frameworks.torch.interpreter import interpreting

pytest.importorskip("torch")
triton = pytest.importorskip("triton")


@pytest.fixture
def kernel(checked, tmp_path):
    def suite(*changes, **settings):
        return checked(load(tmp_path, FLASH, *changes), target="cpu", input="ordinary", **settings)

    return suite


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
    result = kernel(require="compiled")["default"]
    assert result.outcome == "failed" and "device evidence is required" in result.message


OWN_TUNER = """
class Tuner(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        self.cache["mine"] = self.configs[0]
        return super().run(*args, **kwargs)

flash.__class__ = Tuner
"""


@pytest.mark.parametrize("more", ["", OWN_TUNER], ids=["Triton's", "a subclass"])
def test_an_autotuners_caches_are_left_alone(checked, tmp_path, monkeypatch, more):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "cached.py"
    path.write_text(FLASH.replace('key=["T", "S"]', 'key=["T", "S"], cache_results=True') + more)
    names = runpy.run_path(str(path))
    assert (
        checked(names["attention"], target="cpu", input="ordinary")["default"].outcome == "passed"
    )
    tuner = names["flash"]
    assert tuner.cache == {} and tuner.cache_results and not hasattr(tuner, "configs_timings")
    assert tuner.best_config is tuner.configs[0]
    assert not list(tmp_path.rglob("*.autotune.json"))


def test_real_timings_stay_out_of_the_cache_too_and_are_taken_once():
    timed = []

    def kernel(n, BLOCK): ...

    kernel.run = lambda n, BLOCK, **options: BLOCK
    configs = [triton.Config({"BLOCK": size}) for size in (128, 64)]
    bench = lambda call, quantiles: timed.append(call) or [-len(timed)] * 3  # noqa: E731
    tuner = triton.runtime.Autotuner(kernel, ["n"], configs, ["n"], None, None, do_bench=bench)
    for _ in range(2):
        with interpreting(on_the_cpu=False, allowed=False, for_results=True):
            assert tuner.run(8) == 64
    assert len(timed) == 2 and tuner.cache == {}


def test_the_plan_holds_only_what_the_interpreter_can_run(kernel):
    suite = kernel(level="smoke")
    assert not suite.named("bfloat16") and suite.named("float16")
    assert suite.suite.sizes(suite.cases["default"])["N"] == 3
    assert "bfloat16 is not checked: the interpreter lacks it" in suite.summary
    assert not kernel().suite.varied_calls


def test_planning_leaves_no_unwritten_result_in_the_functions_cache(kernel):
    cached = "    return KEPT.setdefault(q.shape, out)\n\nKEPT = {}\n"
    suite = kernel("    return out\n", cached, level="smoke")
    assert suite.suite.interpreted and not inspect.unwrap(suite.suite.function).__globals__["KEPT"]


def test_a_function_that_launches_no_kernel_here_keeps_bfloat16(kernel):
    kept = kernel("    out = torch.empty_like(q)\n", "    return q\n", level="smoke")
    assert kept.named("bfloat16") and not kept.suite.interpreted
