"""The kernel check for PyTorch, in the suites and on whole steps. Only the last needs a GPU."""

import copy
import dataclasses
import time

import numpy as np
import pytest

from pytest_attn_conformance import (
    KnownFailure,
    Unsupported,
    assert_fused,
    attention_impl,
    fused_calls,
    lstm_impl,
    uses_cudnn_backend,
)
from pytest_attn_conformance.errors import SetupError

torch = pytest.importorskip("torch")

from pytest_attn_conformance.implementations import torch_nn  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402

from benchmarks.detection.correct_torch import formula  # noqa: E402
from pytest_attn_conformance.frameworks.torch import machine  # noqa: E402
from pytest_attn_conformance.frameworks.torch.inspection import probes  # noqa: E402

sdpa = torch.nn.functional.scaled_dot_product_attention
HAS_GPU = torch.cuda.is_available()
without_a_gpu = pytest.mark.skipif(HAS_GPU, reason="a GPU is attached")


def promising(function, backend="flash", **more):
    return attention_impl(function, framework="torch", layout="BNTH", backend=backend, **more)


class PlainBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *qkv):
        ctx.save_for_backward(*qkv)
        return sdpa(*qkv)

    @staticmethod
    def backward(ctx, cotangent):
        return torch.func.vjp(formula, *ctx.saved_tensors)[1](cotangent)


@pytest.mark.parametrize(
    ("operator", "case", "says"),
    [
        ("attention", "bias-full", "no backward flash kernel computes the gradients"),
        ("attention", "mask-3d", "no call of a flash kernel"),
        (
            "attention",
            "dropout",
            "PyTorch says: Both fused kernels do not support non-zero dropout",
        ),
        (
            "attention",
            "value-dim-larger",
            "PyTorch says: Flash attention requires q,k,v to have the same",
        ),
        ("attention", "strides-last", "stride 1"),
        ("lstm", "lengths", "no call of a oneDNN kernel"),
        ("lstm", "float16", "oneDNN kernel"),
    ],
)
def test_each_silent_fallback_on_the_cpu_fails(checked, operator, case, says):
    function, backend = getattr(torch_nn, operator), "onednn" if operator == "lstm" else "flash"
    everywhere = {"attention": attention_impl, "lstm": lstm_impl}[operator](
        function, fused_when=None
    )
    suite = checked(everywhere, operator, backend=backend, target="cpu", input="ordinary")
    assert suite["default"].fused and suite["checkpoint"].fused
    assert suite[case].kinds == ["fell-back"] and says in suite.results[-1].message


@pytest.mark.parametrize(("backend", "kept"), [("flash", True), ("fused", True), ("triton", False)])
def test_the_flag_keeps_the_fallbacks_that_are_declared_for_its_kernel(checked, backend, kept):
    suite = checked(torch_nn.attention, backend=backend, target="cpu", input="ordinary")
    assert suite["mask-3d"].kinds == ["fell-back"] * (not kept)
    assert suite["default"].fused is kept


def test_fused_is_any_kernel_and_no_fallback():
    q, lstm = torch.randn(2, 2, 8, 16), torch.nn.LSTM(16, 4)

    def step(width):
        return lstm(sdpa(q, q, q[..., :width]).repeat(1, 1, 1, 16 // width)[0])[0]

    assert "all 2 layers use fused" in str(assert_fused(step, 16, backend="fused"))
    with pytest.raises(AssertionError, match="1 layer falls back"):
        assert_fused(step, 8, backend="fused")


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda q, k, v: formula(q, k, v) + 0 * sdpa(q, k, v), "no result depends on it"),
        (
            lambda q, k, v: (x := sdpa(q, k, v)) + (formula(q, k, v) - x).detach(),
            "no forward flash kernel computes the plain call or the differentiated call",
        ),
        (lambda q, k, v: PlainBackward.apply(q, k, v), "no backward flash kernel"),
        (
            lambda q, k, v: (sdpa if torch.is_grad_enabled() else formula)(q, k, v),
            "no forward flash kernel computes the plain call\n",
        ),
    ],
    ids=["unused", "cancelled", "plain backward", "plain in inference"],
)
def test_a_kernel_that_is_called_but_does_not_do_the_work(checked, function, says):
    result = checked(promising(function), target="cpu", input="ordinary")["default"]
    assert result.kinds == ["fell-back"] and says in result.message


def test_a_fallback_in_only_one_of_the_calls_with_some_gradients(checked):
    def function(q, k, v):
        return (formula if q.requires_grad and not k.requires_grad else sdpa)(q, k, v)

    suite = checked(promising(function), target="cpu", input="ordinary")
    assert suite["default"].fused and "computes dquery alone" in suite["some-gradients"].message


@without_a_gpu
class TestWithoutAGpu:
    def test_a_promise_for_cuda_is_not_checked_and_never_kept(self, checked):
        listed = KnownFailure(when="gqa", kinds=["fell-back"], reason="on a GPU")
        function = promising(lambda q, k, v: formula(q, k, v), "cudnn", known_failures=[listed])
        suite = checked(function, input="ordinary")
        assert (suite["default"].outcome, suite["default"].fused) == ("passed", None)
        assert checked(function)["gqa"].outcome == "passed"
        assert "cudnn is promised, but not checked: PyTorch's choice" in suite.summary
        assert "no accelerator ran this" in suite.summary
        assert "promises cudnn, and that was not checked, so the run fails" in suite.summary
        accepted = checked(function, input="ordinary", require="lowered")
        assert accepted["default"].outcome == "passed" and not accepted.record.checked_nothing
        with pytest.raises(SetupError, match="device evidence is required, but no GPU"):
            checked(function, require="device")

    def test_flash_on_the_cpu_does_not_stand_for_flash_on_a_gpu(self, checked):
        suite = checked(promising(lambda q, k, v: sdpa(q, k, v), target="h100"), input="ordinary")
        assert suite["default"].fused is None and "not checked" in suite.summary

    def test_a_call_that_only_cuda_takes_is_unsupported(self, checked):
        def function(q, k, v):
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                return sdpa(q, k, v)

        suite = checked(promising(function, "cudnn"))
        assert suite["default"].reason.startswith("it needs a GPU")
        assert "so the run fails" in suite.summary

    def test_the_question_has_no_answer(self):
        with pytest.raises(Unsupported, match="cannot be asked without a GPU"):
            uses_cudnn_backend(sdpa, *[torch.randn(1, 2, 8, 16)] * 3)


def test_a_backend_of_another_framework_or_operator_is_refused(checked):
    for backend in ("splash", "onednn"):
        with pytest.raises(SetupError, match="Choose from: fused, triton, flash, efficient, cudnn"):
            checked(promising(formula, backend))


class Model(torch.nn.Module):
    def __init__(self, *attends):
        super().__init__()
        self.attends = attends
        self.layers = torch.nn.ModuleList(torch.nn.Linear(16, 48) for _ in attends)
        self.norm = torch.nn.BatchNorm2d(2)

    def forward(self, x):
        for attend, layer in zip(self.attends, self.layers, strict=True):
            x = x + attend(*layer(x).chunk(3, -1))
        return self.norm(torch.nn.functional.dropout(x, 0.1))


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(2, 2, 8, 16)


def stepping(model):
    optimiser = torch.optim.Adam(model.parameters())

    def step(x):
        (model(x) * x).mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step, optimiser


def test_a_training_step_is_checked_and_left_as_it_was(x):
    model = Model(sdpa, sdpa)
    (step, optimiser), before = stepping(model), copy.deepcopy(model.state_dict())
    generator = torch.get_rng_state()
    report = assert_fused(step, x, backend="flash", layers=2)
    assert str(report).startswith("all 2 layers use flash, both ways")
    assert "test_torch_kernel_check.py" in report.calls[0].source
    assert all(torch.equal(before[name], now) for name, now in model.state_dict().items())
    assert not optimiser.state and all(p.grad is None for p in model.parameters())
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize(
    ("second", "says"),
    [
        (formula, "1 layer uses flash, not 2"),
        (lambda *qkv: sdpa(*qkv, dropout_p=0.1), "PyTorch says: Both fused kernels"),
        (lambda *qkv: 0 * sdpa(*qkv) + formula(*qkv), "other calls of it do none of the work"),
        (PlainBackward.apply, "2 layers use flash forward, but 1 backward"),
    ],
    ids=["never tried", "fell back", "unused", "plain backward"],
)
def test_one_layer_of_a_step_that_leaves_the_kernel(x, second, says):
    with pytest.raises(AssertionError, match=says):
        assert_fused(stepping(Model(sdpa, second))[0], x, backend="flash", layers=2)


def with_dropout(*qkv):
    return sdpa(*qkv, dropout_p=0.1)


class Attention(torch.nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend = attend

    def forward(self, x):
        return x + self.attend(x, x, x)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_layers_that_take_the_math_path_are_named(x, mode):
    model = torch.nn.Sequential(*(Attention(with_dropout if n else sdpa) for n in range(12)))
    says = r"(?s)^11 layers fall back from flash.*layer 2 of 12 \(1\), at test_torch_kernel_check"
    with mode(), pytest.raises(AssertionError, match=says):
        assert_fused(model, x, backend="flash")


def test_a_layer_that_falls_back_in_a_compiled_model(x):
    compiled = torch.compile(Model(sdpa, with_dropout), backend="aot_eager")
    compiled(x)
    with pytest.raises(AssertionError, match=r"layer 2 of 2, at .* takes the math path"):
        assert_fused(compiled, x, backend="flash")


def test_pytorchs_own_modules_that_fall_back(x):
    lstm, attention = torch.nn.LSTM(16, 16), torch.nn.MultiheadAttention(16, 2, batch_first=True)
    packed, y = torch.nn.utils.rnn.pack_sequence([x[0, 0], x[0, 1, :3]]), x[0]
    attention.eval()

    @torch.no_grad()
    def step():
        return sdpa(x, x, x), attention(y, y, y), lstm(y), lstm(packed)

    for backend in ("flash", "onednn"):
        with pytest.raises(AssertionError, match=r"(?s)^1 layer falls back.*layer 2 of 2"):
            assert_fused(step, backend=backend)


def test_a_fallback_makes_uses_cudnn_backend_false(x, monkeypatch):
    """The CPU's kernel stands in for cuDNN's."""
    kernel = "_scaled_dot_product_flash_attention_for_cpu"
    monkeypatch.setitem(probes.KERNELS, kernel, ("cudnn", "attention"))
    monkeypatch.setitem(machine.PLATFORMS, "cudnn", ("cpu",))
    assert uses_cudnn_backend(Model(sdpa, sdpa), x)
    assert not uses_cudnn_backend(Model(sdpa, with_dropout), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_that_is_subtracted_again_does_not_count(x, dtype):
    def cancelled(*qkv):
        return (fused := sdpa(*qkv)) + (formula(*qkv).to(dtype) - fused).detach()

    model = Model(cancelled).to(dtype)
    for fn in (model, stepping(model)[0]):
        with pytest.raises(AssertionError, match=r"forward, at .*: computed, but subtracted again"):
            assert_fused(fn, x.to(dtype), backend="flash")


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Subclass(torch.Tensor):
    pass


RESULTS = {
    "float64": lambda attend, x: attend(*[x.double()] * 3),
    "slots": lambda attend, x: Slotted(attend(x, x, x)),
    "NumPy scalar": lambda attend, x: attend(x, x, x).numpy().sum(),
    "subclass": lambda attend, x: attend(x, x, x).as_subclass(Subclass),
    "text": lambda attend, x: str((attend(x, x, x) + 40 * x)[0, 0, 0].argsort().tolist()),
    "zeros": lambda attend, x: x + attend(*[0 * x] * 3),
    "timed": lambda attend, x: (attend(x, x, x), time.perf_counter()),
    "unseeded": lambda attend, x: attend(x, x, x).numpy() + np.random.default_rng().random(16),
    "torch.func": lambda attend, x: torch.func.grad(lambda y: attend(y, y, y).sum())(x),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_of_any_kind(x, name):
    assert_fused(RESULTS[name], sdpa, x, backend="flash")
    with pytest.raises(AssertionError, match="no result depends on it"):
        assert_fused(RESULTS[name], lambda *a: 0 * sdpa(*a) + formula(*a), x, backend="flash")


def test_a_step_that_checks_its_own_values(x):
    assert_fused(
        lambda: torch.testing.assert_close(sdpa(x, x, x), formula(x, x, x)), backend="flash"
    )


def test_an_update_that_rounds_to_nothing_hides_no_kernel(x):
    step, optimiser = stepping(Model(sdpa))
    optimiser.param_groups[0]["lr"] = 0
    assert "both ways" in str(assert_fused(step, x, backend="flash"))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_and_frozen_layers_pass(x, reentrant):
    def again(*qkv):
        return torch.utils.checkpoint.checkpoint(sdpa, *qkv, use_reentrant=reentrant)

    model = Model(sdpa, again)
    model.layers[0].requires_grad_(False)
    report = assert_fused(stepping(model)[0], x, backend="flash", layers=2)
    assert any(call.recomputed for call in report.calls)
    with pytest.raises(AssertionError, match="but 1 backward"):
        assert_fused(stepping(model)[0], x, backend="flash", backward=True)


def test_a_frozen_layer_inside_a_function_of_its_own(x):
    weight = torch.ones(16, requires_grad=True)
    assert_fused(lambda: (PlainBackward.apply(x, x, x) @ weight).sum().backward(), backend="flash")


def test_a_model_with_a_frozen_layer_that_is_yet_to_be_compiled(x):
    compiled = torch.compile(model := Model(sdpa, sdpa), backend="aot_eager")
    model.layers[0].requires_grad_(False)
    assert_fused(lambda: (compiled(x) * x).sum().backward(), backend="flash", layers=2)


def test_a_global_that_only_inner_code_names_and_a_growing_cache_are_left_alone(x):
    names = {"model": Model(sdpa), "cache": []}
    exec(
        "def step(x): [cache.append(model(x)) or (cache[-1] * x).sum().backward() for _ in 'a']",
        names,
    )
    assert_fused(names["step"], x, backend="flash", layers=1)
    assert names["cache"] == [] and names["model"].norm.num_batches_tracked == 0


def test_a_lazy_model_stays_lazy_and_one_with_no_values_is_refused(x):
    lazy = torch.nn.LazyLinear(16)
    assert_fused(lambda: sdpa(lazy(x), x, x), backend="flash")
    assert lazy.has_uninitialized_params()
    with pytest.raises(SetupError, match="needs values"):
        fused_calls(Model(sdpa).to("meta"), x.to("meta"))


def test_a_module_a_closure_and_a_jax_function_are_told_apart(x):
    import jax

    lstm = torch.nn.LSTM(16, 4, 2)
    assert [(call.kernel, call.runs) for call in fused_calls(lstm, x[0])] == [("oneDNN LSTM", 2)]
    assert [call.backend for call in fused_calls(lambda: sdpa(x, x, x))] == ["flash"]
    ones = jax.numpy.ones(3)
    assert fused_calls(lambda y: y * float(x.sum()), ones) == []

    def imports():
        import torch as late

        return late.nn.functional.scaled_dot_product_attention(*late.randn(3, 1, 2, 8, 16))

    for builds in (lambda: Model(sdpa)(torch.randn(2, 2, 8, 16)), imports):
        assert [call.backend for call in fused_calls(builds)] == ["flash"]
    assert fused_calls(lambda: jax.numpy.ones(3)) == []


@pytest.mark.skipif(not HAS_GPU, reason="it needs a GPU")
@pytest.mark.parametrize("backend", ["flash", "efficient", "cudnn"])
def test_each_kernel_of_cuda_is_seen_and_no_other(backend):
    qkv = [torch.randn(2, 2, 128, 64, device="cuda").half().requires_grad_() for _ in range(3)]

    def step(chosen):
        with sdpa_kernel(chosen):
            return torch.autograd.grad(sdpa(*qkv).square().sum(), qkv)

    own = getattr(SDPBackend, f"{backend.upper()}_ATTENTION")
    assert "both ways" in str(assert_fused(lambda: step(own), backend=backend))
    with pytest.raises(AssertionError, match="no call of"):
        assert_fused(lambda: step(SDPBackend.MATH), backend=backend)
