"""What the plugin does only on CUDA, on a stand-in. Nothing here has met a GPU."""

from contextlib import suppress
from itertools import product

import pytest
from triton_kernels import FLASH, load

from pytest_attn_conformance import KnownFailure, attention_impl, check

torch = pytest.importorskip("torch")

from cuda_stand_in import Cuda, allowing  # noqa: E402

from benchmarks.detection.correct_torch import formula  # noqa: E402
from pytest_attn_conformance.frameworks.torch import machine, matmuls  # noqa: E402
from pytest_attn_conformance.frameworks.torch.inspection import probes  # noqa: E402

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is attached")
right = formula.__wrapped__


@pytest.fixture
def cuda(monkeypatch):
    return Cuda(monkeypatch)


def declared(function, **more):
    return attention_impl(function, framework="torch", layout="BNTH", **more)


def when(condition, action, **more):
    def function(q, k, v):
        if condition(q):
            action()
        return right(q, k, v)

    return declared(function, **more)


def is_half(q):
    return q.dtype == torch.float16


@pytest.mark.parametrize("how", ["refused", "swallowed", "listed"])
def test_an_illegal_access_fails_its_own_case_and_no_other_runs(cuda, how):
    def swallowing():
        with suppress(RuntimeError):
            cuda.access_illegally()

    more = {
        "refused": {"refuses": ["float16"]},
        "listed": {"known_failures": [KnownFailure(when="float16", reason="it is known")]},
    }
    action = swallowing if how == "swallowed" else cuda.access_illegally
    function = when(is_half, action, **more.get(how, {}))
    case = "edges[float16+refused]" if how == "refused" else "core[float16]"
    result = check(function, cases=[case, "core[default]"])
    assert [(x.case, x.kinds[0]) for x in result.cases] == [(case, "crashed")]
    (later,) = check(function, cases=["core[default]"]).cases
    assert later.kinds == ["host-error"] and "what ran before this case" in later.message


def test_the_search_for_thresholds_names_the_size_that_took_the_device_down(cuda, checked):
    result = checked(when(lambda q: q.shape[-1] == 256, cuda.access_illegally))["paths-H"]
    assert result.kinds == ["crashed"] and "after the call H=256+" in result.message


def test_running_out_of_memory_is_no_fault_refusal_or_known_failure(cuda, checked):
    errors = [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        MemoryError(),
    ]

    def throw():
        raise error

    listed = [KnownFailure(when="bfloat16", reason="it is known")]
    function = when(lambda q: q.itemsize == 2, throw, refuses=["float16"], known_failures=listed)
    suite = checked(function)
    for error, case in product(errors, ("bfloat16", "float16+refused")):
        assert suite[case].outcome == "unsupported", error
        assert "too little free memory" in suite.results[-1].reason
    found = checked(when(lambda q: q.shape[-1] > 200, throw), input="ordinary")["paths-H"]
    assert found.outcome == "passed" and not found.thresholds

    error = RuntimeError("out of resource: shared memory, Required: 300000, Hardware limit: 232448")
    assert suite["bfloat16"].outcome == "known-failure"


def test_the_search_builds_no_cudnn_graph_and_a_far_case_gives_its_memory_back(cuda, checked):
    enabled = []
    note = lambda q: enabled.append(torch.backends.cuda.cudnn_sdp_enabled())  # noqa: E731
    suite = checked(when(note, None), input="ordinary")
    suite["paths-H"]
    assert not enabled[0] and enabled[-1] and not cuda.emptied
    assert suite["strides-far"].outcome == "passed" and cuda.emptied


def test_triton_is_not_tuned_in_the_search_and_gets_no_varied_call(
    cuda, checked, tmp_path, monkeypatch
):
    triton, timed = pytest.importorskip("triton"), []

    def launch(kernel, q, k, v, out, *args, **kwargs):
        logits = (q[..., None, :] * k[:, :, None]).sum(-1) * q.shape[-1] ** -0.5
        out.copy_((logits.softmax(-1)[..., None] * v[:, :, None]).sum(-2))

    monkeypatch.setattr(triton.JITFunction, "run", launch)
    monkeypatch.setattr(
        triton.runtime.Autotuner, "_bench", lambda *a, **k: timed.append(1) or [0] * 3
    )
    suite = checked(load(tmp_path, FLASH), backend="triton")
    suite.checker.executor.rehearse(suite.checker.workload(suite.cases["default"]))
    assert not timed
    assert suite["default"].fused and timed
    assert suite.checker.pace.name == "COMPILED"


def test_the_lstm_has_a_precision_setting_of_its_own():
    assert matmuls.roundoff("cuda", "attention") < matmuls.roundoff("cuda", "lstm") == 2**-11
    with allowing(torch.backends.cudnn.rnn, "ieee"):
        assert matmuls.roundoff("cuda", "lstm") == matmuls.roundoff("cuda", "attention")
    assert matmuls.roundoff("cpu", "lstm") == 0


@pytest.mark.parametrize(
    ("op", "first", "others", "backend"),
    [
        (
            "_flash_attention_forward_no_dropout_inplace",
            4,
            (None, None, 1, 1, 0.0, False, False),
            "flash",
        ),
        (
            "_flash_attention_forward.quantized",
            3,
            (None, None, 1, 1, 0.0, False, False, None, None, None),
            "flash",
        ),
        ("_scaled_dot_product_flash_attention.quantized", 3, (None, None, None), "flash"),
        (
            "miopen_rnn",
            1,
            ([], 4, torch.ones(1), None, 2, 1, 1, True, 0.0, False, False, [], None),
            "MIOpen",
        ),
    ],
    ids=range(4),
)
def test_each_op_that_only_a_gpu_has_is_probed(op, first, others, backend):
    name, _, overload = op.partition(".")
    op = getattr(getattr(torch.ops.aten, name), overload or "default")
    tensors, in_place = [torch.ones(2, 2) for _ in range(first)], "inplace" in name
    results = [torch.ones(2, 2) if "Tensor" in str(x.type) else 1 for x in op._schema.returns]
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(op, lambda *a, **k: results[0] if in_place else tuple(results), "CPU")
        with probes.probing(lambda number, call: 1) as executions:
            op(*tensors, *others)
    (execution,) = executions
    assert execution.call.backend == backend and execution.call.belongs_to("fused")
    assert ((tensors if in_place else results)[0] != 1).all()


def test_with_no_gpu_a_graph_is_reported_as_not_checked(checked):
    suite = checked(declared(lambda q, k, v: right(q, k, v), strict=["cuda-graph"]), level="smoke")
    assert suite[suite.named("cuda-graph")[0]].outcome == "unsupported"
    assert "CUDA graphs are not checked, since they need a GPU" in suite.summary
    assert not checked(formula).named("cuda-graph")


def test_an_accelerator_that_is_not_used_is_named(monkeypatch):
    assert "not used" not in machine.description("cpu")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(machine, "gpu_exists", lambda: True)
    assert machine.description("cpu").endswith("(the GPU is not used) (MPS is not used)")


def test_the_built_ins_and_flashattention_leave_out_what_cuda_refuses(checked):
    from pytest_attn_conformance.implementations import torch_nn

    def flash_attn_func(q, k, v, softmax_scale=None, causal=False):
        return torch.zeros_like(q)

    for function, operator, lacking in (
        (torch_nn.attention, "attention", "bias-float32"),
        (torch_nn.lstm, "lstm", "autocast+bfloat16"),
        (flash_attn_func, "attention", "scale-zero|scale-negative"),
    ):
        everywhere = checked(function, operator).suite.implementation.declaration
        gpu, cpu = (everywhere.for_platform(x).unsupported for x in ("gpu", "cpu"))
        assert lacking in gpu and lacking not in cpu and set(cpu) <= set(gpu)
