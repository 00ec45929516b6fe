"""The vendors' compilers, with no device. `.ci/compilers` runs these; elsewhere they skip."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import rnn
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pytest_attn_conformance import assert_fused, target
from pytest_attn_conformance.frameworks.jax import compilers
from pytest_attn_conformance.frameworks.jax.compilers import temporary_bytes
from pytest_attn_conformance.frameworks.jax.devices import sharding_devices
from pytest_attn_conformance.frameworks.jax.evidence import active, resolve
from pytest_attn_conformance.frameworks.jax.private import private
from pytest_attn_conformance.frameworks.jax.simulation.custom_call import Refused
from pytest_attn_conformance.frameworks.jax.simulation.disguise import CUDNN_ATTENTION

PLATFORM = os.environ.get("ATTN_TEST_COMPILER")
gpu = pytest.mark.skipif(PLATFORM != "gpu", reason="run by `.ci/compilers gpu`")
tpu = pytest.mark.skipif(PLATFORM != "tpu", reason="run by `.ci/compilers tpu`")
CHIPS = [
    *(pytest.param("cudnn", name, marks=gpu) for name in ("h100", "a100")),
    *(pytest.param("splash", name, marks=tpu) for name in ("tpu-v5e", "tpu-v6e")),
]


def kernel(backend):
    if backend == "cudnn":
        return functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
    from pytest_attn_conformance.implementations.splash import attention

    return attention


def step(fn):
    return jax.grad(lambda *qkv: jnp.square(fn(*qkv).astype(jnp.float32)).sum(), (0, 1, 2))


@pytest.mark.parametrize("sharded", [False, True], ids=["one-device", "sharded"])
@pytest.mark.parametrize(("backend", "name"), CHIPS)
def test_the_compiled_program_holds_the_kernels(backend, name, sharded):
    x = np.random.default_rng(0).normal(size=(2, 128, 2, 128)).astype(jnp.bfloat16)
    if sharded:
        mesh = Mesh(np.array(sharding_devices(2)), ("x",))
        x = jax.device_put(x, NamedSharding(mesh, PartitionSpec("x")))
    with target(name):
        report = str(assert_fused(step(kernel(backend)), x, x, x, backend=backend))
    assert "both ways" in report
    assert "evidence: compiled for" in report


@pytest.mark.parametrize(("backend", "name"), CHIPS)
def test_a_program_with_callbacks_and_a_ref_compiles(backend, name):
    x = np.random.default_rng(0).normal(size=(1, 128, 1, 128)).astype(jnp.bfloat16)
    ref = jax.new_ref(jnp.zeros_like(x))

    def function(x):
        out = kernel(backend)(x, x, x)
        jax.debug.print("{}", out.sum(), ordered=True)
        ref[...] = jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), out)

    with target(name):
        assert "evidence: compiled for" in str(assert_fused(function, x, backend=backend))


@pytest.mark.parametrize(("backend", "name"), CHIPS)
def test_memory_is_linear_only_with_the_kernel(backend, name):
    evidence = resolve(backend, name, "compiled")

    def needed(fn, length):
        x = jax.ShapeDtypeStruct((1, length, 8, 128), jnp.bfloat16)
        with active(evidence):
            return temporary_bytes(step(fn), (x, x, x), evidence)

    matrix = 8 * 8192**2 * 2
    assert needed(kernel(backend), 8192) < matrix / 4
    assert needed(jax.nn.dot_product_attention, 8192) > matrix


@gpu
def test_the_lstm_compiles():
    def loss(flat, x, state):
        return rnn.lstm(x, state, state, flat, jnp.array([5, 2]), 3, 4, 1, 0.0, False)[0].sum()

    arrays = [np.full(shape, 0.1, np.float32) for shape in ((144,), (2, 5, 3), (1, 2, 4))]
    assert "evidence: compiled for" in str(assert_fused(jax.grad(loss), *arrays))


@gpu
@pytest.mark.parametrize("name", ["h100", "a100"])
@pytest.mark.parametrize(
    ("T", "S", "padded", "taken"),
    [(8, 12, False, True), (12, 8, False, False), (12, 8, True, True)],
)
def test_the_model_takes_the_windows_that_cudnn_takes(name, T, S, padded, taken):
    options = {"sliding_window_length": 3}
    if padded:
        options["mask_type"] = private(CUDNN_ATTENTION, "MaskType").PADDING
        options |= {"q_seqlen": np.int32([T]), "kv_seqlen": np.int32([S])}
    fn = functools.partial(private(CUDNN_ATTENTION, "dot_product_attention"), **options)
    args = tuple(jax.ShapeDtypeStruct((1, n, 2, 16), jnp.float16) for n in (T, S, S))
    evidence = resolve("cudnn", name, "compiled")
    with active(evidence):
        traced = jax.jit(fn).trace(*args)
        for build in (traced.lower, lambda: compilers.compile_for(evidence.target, traced, args)):
            if taken:
                assert "custom" in build().as_text()
            else:
                with pytest.raises((Refused, RuntimeError), match="max_s_q <= max_s_kv"):
                    build()


@gpu
@pytest.mark.parametrize(("L", "taken"), [(1, True), (24, False)])
def test_the_model_takes_the_page_sizes_that_cudnn_takes(L, taken):
    query, pages = (jax.ShapeDtypeStruct((2, n, 2, 16), jnp.float16) for n in (1, L))
    lengths, table = (jax.ShapeDtypeStruct(shape, jnp.int32) for shape in ((2,), (2, 1, 1, 1)))
    args = (query, pages, pages, lengths, lengths, table, table)
    evidence = resolve("cudnn", "h100", "compiled")
    with active(evidence):
        traced = jax.jit(private(CUDNN_ATTENTION, "paged_attention")).trace(*args)
        for build in (traced.lower, lambda: compilers.compile_for(evidence.target, traced, args)):
            if taken:
                assert "custom" in build().as_text()
            else:
                with pytest.raises((Refused, RuntimeError), match="power of 2"):
                    build()
