"""Code that walks the stack must tell the user's frames, and the built-ins', from ours."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest_attn_conformance.implementations import auto, lstm_packing

from pytest_attn_conformance import assert_fused, fused_calls, target
from pytest_attn_conformance.frames import describe
from pytest_attn_conformance.frameworks.jax.devices import sharding_devices
from pytest_attn_conformance.frameworks.jax.machine import attached_platform

pytestmark = pytest.mark.jax_version

fused = partial(jax.nn.dot_product_attention, implementation="cudnn")
X = np.random.default_rng(0).normal(size=(2, 8, 2, 16)).astype(jnp.bfloat16)


def test_the_user_and_the_built_ins_see_the_target_and_the_plugin_sees_the_machine():
    with target("h100"):
        assert jax.default_backend() == "gpu"
        assert auto.why_not(X, X, X) == []
        assert attached_platform() == "cpu"


@pytest.mark.parametrize(
    ("function", "file"),
    [(lambda *qkv: fused(*qkv), "test_whose_frames.py"), (auto.attention, "auto.py")],
    ids=["user", "built-in"],
)
def test_a_call_site_is_the_nearest_line_that_is_neither_ours_nor_jaxs(function, file):
    (call,) = fused_calls(function, X, X, X)
    assert call.source.startswith(f"{file}:")


def test_what_the_simulation_itself_catches_is_not_shown_as_swallowed():
    def falls_back(x):
        with target("a100"):  # Entering and leaving it raises and catches inside the plugin.
            try:
                return fused(x, x, x, sliding_window=1)
            except TypeError:
                return x

    with pytest.raises(AssertionError) as raised:
        assert_fused(falls_back, X)
    (line,) = [line for line in str(raised.value).splitlines() if "swallowed" in line]
    assert "caught around test_whose_frames.py:" in line


def test_a_traceback_keeps_a_built_ins_frames_and_drops_ours_and_jaxs():
    with pytest.raises(ValueError) as raised:
        fused_calls(lambda: lstm_packing.mask_to_lengths(np.array([[False, True]])))
    files = {line.split()[1].split(":")[0] for line in describe(raised.value).splitlines()[1:]}
    assert files == {"test_whose_frames.py", "lstm_packing.py"}


def test_a_sharded_kernel_meets_the_model_when_it_is_compiled_later_on_another_thread():
    mesh = jax.sharding.Mesh(np.array(sharding_devices(2)), ("batch",))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("batch")))
    with target("h100"):
        lowered, want = jax.jit(fused).lower(x, x, x), fused(X, X, X)
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(lowered.compile).result()(x, x, x), want)
