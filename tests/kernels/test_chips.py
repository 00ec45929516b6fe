"""What released kernels ask of a chip, and the interpreters that run them."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from pytest_attn_conformance import attention_impl, fused_calls, target

pytestmark = pytest.mark.jax_version

needs_new_jax = pytest.mark.skipif(jax.__version_info__ < (0, 12, 1), reason="needs jax 0.12.1")
TF32 = jax.lax.DotAlgorithmPreset.TF32_TF32_F32


@pytest.mark.parametrize(
    ("chip", "figures"),
    [
        ("h100", {"core_count": 132, "shared_memory_per_block_optin": 227 * 1024}),
        ("a100", {"core_count": 108, "shared_memory_per_block_optin": 163 * 1024}),
        ("tpu-v6e", {"num_cores": 1, "core_on_chip": 0}),
    ],
)
def test_figures(chip, figures):
    with target(chip):
        assert jax.devices()[0].memory_stats()["bytes_limit"] >= 2**35
        assert {name: getattr(jax.devices()[0], name) for name in figures} == figures
    assert not any(hasattr(jax.devices()[0], name) for name in figures)


def test_an_unknown_question_is_our_limit_and_another_platforms_is_a_fault(checked):
    def asking(name):
        return checked(lambda q, k, v: getattr(jax.devices()[0], name), target="tpu-v5e")["default"]

    assert "no figure for device.clock_rate" in asking("clock_rate").reason
    assert "a TPU device has no attribute 'core_count'" in asking("core_count").message


@needs_new_jax
def test_pallas_knows_the_chip_also_under_a_mesh():
    from jax.experimental.mosaic.gpu.utils import _infer_arch

    with jax.set_mesh(jax.sharding.Mesh(np.array(jax.devices()[:1]), ("x",))):
        with target("tpu-v6e"):
            assert pltpu.get_tpu_info().generation == 6
        with target("a100"):
            assert _infer_arch() == (8, 0)


@pytest.mark.skipif(not hasattr(pl, "kernel"), reason="this jax has no pl.kernel")
def test_a_pl_kernel_runs_and_is_found():
    def copy(x):
        make_mesh = getattr(pltpu, "create_tensorcore_mesh", None) or pltpu.TensorCoreMesh
        mesh = make_mesh(axis_name="core")
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return pl.kernel(lambda source, out: pltpu.sync_copy(source, out), like, mesh=mesh)(x)

    x = jnp.arange(1024.0).reshape(8, 128)
    with target("tpu-v5e"):
        assert (jax.jit(copy)(x) == x).all()
        assert [call.status for call in fused_calls(copy, x)] == ["used"]
        assert [call.used for call in fused_calls(lambda x: x + 0 * copy(x), x)] == [False]


def with_algorithm(algorithm, factor=1.0):
    @attention_impl(target="h100", dtypes=["float32"])
    def function(q, k, v):
        logits = jnp.einsum("btnh,bsnh->bnts", q, k, precision=algorithm) * q.shape[-1] ** -0.5
        return jnp.einsum(
            "bnts,bsnh->btnh", jax.nn.softmax(logits), v * factor, precision=algorithm
        )

    return function


def test_tf32_is_emulated():
    x = jnp.array([1 + 2.0**-10 + 2.0**-13])
    with target("h100"):
        assert jnp.dot(x, jnp.ones(1), precision=TF32) == 1 + 2.0**-10
    with pytest.raises(ValueError, match="not supported by dot_general on CPU"):
        jnp.dot(x, jnp.ones(1), precision=TF32)


def test_only_a_program_that_asks_for_an_algorithm_gets_its_bounds(checked):
    run = checked(with_algorithm(TF32))
    assert (run["default"].outcome, run["eager"].outcome) == ("passed", "passed")
    presets = jax.lax.DotAlgorithmPreset
    assert checked(with_algorithm(presets.BF16_BF16_F32))["default"].outcome == "passed"
    for algorithm, error in ((None, 2**-12), (presets.BF16_BF16_F32_X3, 2**-7)):
        run = checked(with_algorithm(algorithm, 1 + error), target="tpu-v5e", input="ordinary")
        assert run["default"].outcome == "failed"


@needs_new_jax
@pytest.mark.parametrize(("factor", "outcome"), [(1, "passed"), (2, "failed")])
def test_mosaic_gpu_attention_is_interpreted(checked, factor, outcome):
    from jax.experimental.pallas.ops.gpu import attention_mgpu

    blocks = [p for p in inspect.signature(attention_mgpu.TuningConfig).parameters if "block" in p]
    config = attention_mgpu.TuningConfig(max_concurrent_steps=2, **dict.fromkeys(blocks, 64))

    @attention_impl(backend="pallas", target="h100", dtypes=["float16"], head_dims=[64])
    @attention_impl(heads=[(1, 1)], seq_multiple=128, gradients=factor == 1)
    def function(q, k, v):
        return attention_mgpu.attention(q * factor / 8, k, v, config)

    run = checked(attention_impl(function, unsupported=["batched", "wide|tall"]), memory_limit=1)
    assert (run["default"].outcome, run.results[-1].fused) == (outcome, True)
    assert "hard inputs run only at --attn-level=thorough" in run.summary
    if factor == 2:
        assert "too large" in run[run.named("square-long-1152x1152")[0]].reason


@needs_new_jax
def test_a_gap_in_the_interpreters_is_not_the_kernels_failure(checked):
    from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention

    @attention_impl(backend="pallas", gradients=False, dtypes=["bfloat16"], head_dims=[128])
    @attention_impl(heads=[(8, 2)], seq_multiple=16)
    def function(q, k, v):
        (B, T, N, H), (S, K) = q.shape, k.shape[1:3]
        pages = jnp.stack([k, v], 3).reshape(-1, 16, 2 * K, H)
        table, starts = jnp.arange(len(pages)).reshape(B, -1), jnp.arange(B + 1) * T
        blocks = {"num_kv_pages_per_block": 1, "num_queries_per_block": 16}
        arrays = q.reshape(-1, N, H), pages, jnp.full(B, S), table, starts, jnp.array([B])
        return ragged_paged_attention(*arrays, **blocks).reshape(q.shape)

    result = checked(function)["default"]
    assert (result.outcome, result.lowered, result.fused) == ("unsupported", True, True)


def test_a_simulated_float16_matmul_keeps_subnormal_operands():
    def product(x):
        return jnp.dot(x, jnp.ones_like(x), precision=jax.lax.DotAlgorithmPreset.F16_F16_F32)

    with target("h100"):
        assert jax.jit(product)(jnp.float32([2**-20, 2**-30])) == 2**-20
