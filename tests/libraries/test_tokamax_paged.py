"""No interpreter runs tokamax's ragged paged attention, so its reference checks the adapter."""

from importlib import import_module

import jax.numpy as jnp
import pytest

tokamax = pytest.importorskip("tokamax", "0.0.18")
adapter = import_module("pytest_attn_conformance.implementations.paged_tokamax")


def test_the_kernel_lowers(checked):
    suite = checked(adapter.paged_attention, operator="paged", input="ordinary")
    result = suite[suite.named("sinks+residual+window")[0]]
    assert (result.outcome, result.fused, result.lowered) == ("unsupported", True, True)


@pytest.mark.parametrize("pattern", ["float32", "bfloat16+sinks+residual+window+softcap"])
def test_the_adapter_has_the_conventions_of_tokamaxs_reference(checked, monkeypatch, pattern):
    kernel = adapter.ragged_paged_attention

    def reference(*arrays, decode_block_sizes, prefill_block_sizes, implementation, **options):
        return kernel(*arrays, implementation="reference", **options)

    monkeypatch.setattr(adapter, "ragged_paged_attention", reference)
    suite = checked(
        adapter.paged_attention, operator="paged", input="ordinary", backend="none", target="cpu"
    )
    assert suite[suite.named(pattern)[0]].outcome == "passed"


def test_its_reference_divides_by_a_cache_scale():
    """The kernel multiplies by it."""
    one, cache = jnp.ones((1, 1, 128)), jnp.zeros((1, 16, 2, 1, 128))
    layout = map(jnp.array, ([1], [0], [0, 1], [1, 1, 1]))
    output, _ = adapter.ragged_paged_attention(
        one, one, one, cache, *layout, v_scale=2.0, implementation="reference"
    )
    assert (output == 0.5).all()
