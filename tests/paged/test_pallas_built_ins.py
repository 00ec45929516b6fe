"""The paged built-ins around JAX's Pallas kernels, and those kernels' faults by direct calls."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import paged_attention as tpu
from jax.experimental.pallas.ops.tpu import ragged_paged_attention as ragged
from jax.experimental.pallas.tpu import force_tpu_interpret_mode
from pytest_attn_conformance.implementations import paged_reference, paged_tpu, paged_tpu_ragged

pytestmark = pytest.mark.jax_version

GPU_KERNELS = "jax.experimental.pallas.ops.gpu"
GPU_ADAPTERS = "pytest_attn_conformance.implementations.paged_gpu"
HAS_TRITON = find_spec(f"{GPU_KERNELS}.paged_attention") is not None
needs_triton = pytest.mark.skipif(not HAS_TRITON, reason="this jax has no Triton decoding")
ONE_PAGE = jnp.zeros((1, 1), jnp.int32)


def first_case(checked, function, pattern):
    suite = checked(function, operator="paged", input="ordinary")
    return suite[suite.named(pattern)[0]]


def test_tpu_paged(checked):
    result = first_case(checked, paged_tpu.paged_attention, "int8+scales-head+softcap")
    assert (result.outcome, result.fused, result.lowered) == ("passed", True, False)


def test_tpu_ragged_lowers(checked):
    result = first_case(checked, paged_tpu_ragged.paged_attention, "float32")
    assert (result.outcome, result.fused, result.lowered) == ("unsupported", True, True)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.2, "local_window_size": 2, "logit_softcap": 1.5},
        {"key_scale": 0.5, "value_scale": 3.0},
    ],
)
def test_tpu_ragged_has_the_conventions_of_jaxs_reference(monkeypatch, options):
    def validated_reference(*arrays, **keywords):
        ragged.dynamic_validate_inputs(*arrays, **keywords)
        return ragged.ref_ragged_paged_attention(*arrays, **keywords)

    monkeypatch.setattr(paged_tpu_ragged, "ragged_paged_attention", validated_reference)
    rng = np.random.default_rng(0)
    query = jnp.asarray(rng.standard_normal((6, 4, 8)), jnp.float32)
    pages = jnp.asarray(rng.integers(-3, 4, (2, 6, 4, 2, 8)), jnp.int8)
    pages = pages if "key_scale" in options else pages.astype(jnp.float32)
    # A chunk over a cached prefix, a decoding step, an empty sequence, and two rows of padding.
    layout = jnp.array([[4, 1], [5, 2], [0, 0]]), jnp.array([0, 3, 4, 4]), jnp.array([7, 5, 0])
    got = paged_tpu_ragged.paged_attention(query, *pages, *layout, **options)
    want = jax.jit(partial(paged_reference.paged_attention, **options))(query, *pages, *layout)
    np.testing.assert_allclose(got, want[:4], atol=1e-5)


@needs_triton
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("paged_attention", "int8+scales-head+softcap"),
        ("decode_attention", "float32+window"),
        ("decode_attention", "float32+residual"),
    ],
)
def test_gpu(checked, name, pattern):
    result = first_case(checked, getattr(import_module(GPU_ADAPTERS), name), pattern)
    assert (result.outcome, result.fused, result.lowered) == ("passed", True, False)


@pytest.mark.skipif(HAS_TRITON, reason="this jax has Triton decoding")
def test_gpu_names_the_versions_that_have_its_kernels():
    with pytest.raises(ImportError, match=r"0\.10\.2 have it"):
        import_module(GPU_ADAPTERS)


def test_tpu_paged_rounds_float32_pages_to_bfloat16():
    query, keys = jnp.zeros((1, 1, 128)), jnp.zeros((1, 1, 16, 128))
    with force_tpu_interpret_mode():
        output = tpu.paged_attention(
            query, keys, keys + 257, jnp.array([1]), ONE_PAGE, pages_per_compute_block=1
        )
    assert (output == 256).all()


@needs_triton
def test_gpu_paged_overflows_float16_before_it_divides():
    kernel = import_module(f"{GPU_KERNELS}.paged_attention").paged_attention
    query, keys = jnp.zeros((1, 1, 16), jnp.float16), jnp.zeros((1, 1, 16, 16), jnp.float16)
    output = kernel(query, keys, keys + 32768, ONE_PAGE, jnp.array([2]), k_splits=1, interpret=True)
    assert jnp.isinf(output).all()


@needs_triton
def test_gpu_decode_returns_float32_and_overflows_float16():
    kernel = import_module(f"{GPU_KERNELS}.decode_attention").gqa
    query, keys = jnp.zeros((1, 1, 16), jnp.float16), jnp.zeros((1, 16, 1, 16), jnp.float16)
    output = kernel(query, keys, keys + 32768, kv_seq_len=jnp.array(2), k_splits=1, interpret=True)
    assert output.dtype == jnp.float32
    assert jnp.isinf(output).all()
