"""Model-written faults that need a GPU. With none, those that can run on a stand-in."""

import pytest
from triton_kernels import DECODE, FLASH, load, written

from pytest_attn_conformance import attention_impl, paged_attention_impl

torch = pytest.importorskip("torch")

from cuda_stand_in import Cuda, allowing  # noqa: E402

from benchmarks.detection.correct_torch import formula  # noqa: E402

HAS_GPU = torch.cuda.is_available()
needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="it needs a GPU")
right = formula.__wrapped__


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    return None if HAS_GPU else Cuda(monkeypatch)


def graphed(function):
    return attention_impl(function, framework="torch", layout="BNTH", strict=["cuda-graph"])


def test_the_kernel_check_of_a_graph_calls_the_function_itself(checked):
    calls = []

    def function(q, k, v):
        calls.append(None)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    counts = []
    for backend in ("none", "fused"):
        suite = checked(graphed(function), backend=backend, input="ordinary", forward_only=True)
        assert suite["float16+cuda-graph"].outcome == "passed"
        counts.append(len(calls) - sum(counts))
    assert counts[1] > counts[0]


def with_lengths(read):
    def function(q, k, v, *, key_value_seq_lengths=None):
        keys = torch.arange(k.shape[-2], device=k.device)
        if key_value_seq_lengths is None:
            return right(q, k, v)
        return right(q, k, v, mask=keys < read(key_value_seq_lengths)[:, None, None, None])

    return function


def graph_cases(suite):
    return [suite[name] for name in suite.named("cuda-graph")]


def test_a_graph_is_replayed_on_new_lengths(checked):
    kept = []

    def as_warmed_up(lengths):
        if not torch.cuda.is_current_stream_capturing():
            kept[:] = [lengths.clone()]
        return kept[0]

    def outcomes(read):
        suite = checked(graphed(with_lengths(read)), input="ordinary")
        assert suite["kv-lengths+refilled"].outcome == "passed"
        return graph_cases(suite)

    assert {result.outcome for result in outcomes(lambda x: x)} == {"passed"}
    assert {tuple(result.kinds) for result in outcomes(as_warmed_up)} == {("values",)}
    for result in outcomes(lambda x: x.clamp(max=int(x.max()))):
        assert result.kinds == ["raised"] and "synchronizing" in result.message


@pytest.mark.parametrize("stale", [False, True])
def test_a_convention_gets_its_lengths_and_table_refilled(checked, stale):
    kept = []

    @paged_attention_impl(strict=["cuda-graph"], decode_only=True, heads=[(2, 2)], head_dims=[32])
    def unified(q, k, v, out, cu_seqlens_q, max_seqlen_k, seqused_k, block_table):
        if not (stale and torch.cuda.is_current_stream_capturing()):
            kept[:] = [block_table.clone() if stale else block_table]
        seen = torch.arange(max_seqlen_k, device=q.device) < seqused_k[:, None]
        k, v = (x[kept[0]].flatten(1, 2)[:, :max_seqlen_k].transpose(1, 2) for x in (k, v))
        out.copy_(right(q[:, :, None], k, v, mask=seen[:, None, None])[:, :, 0])

    results = graph_cases(checked(unified, "paged", input="ordinary"))
    assert {result.outcome for result in results} == {"failed" if stale else "passed"}


def test_float32_is_held_to_the_precision_setting(checked):
    def in_half(q, k, v):
        return right(q.half().float(), k.half().float(), v.half().float())

    def result(function, **declared):
        declared = attention_impl(function, framework="torch", layout="BNTH", **declared)
        return checked(declared, input="ordinary", diagnose=True)["default"]

    assert result(lambda q, k, v: right(q, k, v)).outcome == "passed"
    assert 'declare loose=["tf32"]' in result(in_half).misreading
    assert result(in_half, loose=["tf32"]).outcome == "passed"
    with allowing(torch.backends.cuda.matmul, "tf32"):
        assert result(in_half).outcome == "passed"


@needs_a_gpu
def test_tritons_silent_tf32_is_seen(checked, tmp_path):
    function = load(tmp_path, FLASH, ', input_precision="ieee"', "")
    assert checked(function, input="ordinary")["default"].kinds == ["values"]


@needs_a_gpu
@pytest.mark.parametrize(
    ("source", "changes", "chosen", "says"),
    [
        (FLASH, ("tl.program_id(2).to(tl.int64)", "tl.program_id(2)"), "strides-far", "failed"),
        (DECODE, ("m).to(tl.int64)", "m)"), "far-pages", "failed"),
        (
            DECODE,
            ("    tl.store(", "    tl.store(q + b * H + h - H, 1.0, b == 0)\n    tl.store("),
            "default",
            "before the start of query",
        ),
    ],
    ids=["strides", "pages", "store"],
)
def test_a_wrong_address_fails_its_own_case(pytester, source, changes, chosen, says):
    """In a process of its own, which an illegal access may cost its device."""
    for planted in ((), changes):
        flag = f"--attn-impl={written(pytester.path, source, *planted)}:attention"
        run = pytester.runpytest_subprocess(flag, "--attn-only", "-k", chosen, "-n", "1")
        assert run.ret == bool(planted) and (not planted or says in run.stdout.str())
