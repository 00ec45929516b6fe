"""Attention with the sequence split over devices, on a mesh of the function's own."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import AxisType

from pytest_attn_conformance import attention_impl

pytestmark = pytest.mark.jax_version

CAUSAL, SEGMENTS = "square+causal+sharded-sequence", "square+causal+sharded-sequence+segments"


def ring(fault=None, axis_type=AxisType.Auto, **declared):
    def on_one_device(q, k, v, q_ids, kv_ids, is_causal, count):
        here, logits, values = lax.axis_index("ring"), [], []
        rows = here * q.shape[1] + jnp.arange(q.shape[1])[:, None]
        for step in range(count - (fault == "missing step" and count > 2)):
            source = here if fault == "causal offset" else (here - step) % count
            seen = q_ids[:, None, :, None] == kv_ids[:, None, None]
            seen &= (rows >= source * k.shape[1] + jnp.arange(k.shape[1])) | (not is_causal)
            scores = jnp.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5
            logits.append(jnp.where(seen, scores, -1e30))
            values.append(v)
            onward = [(n, (n + 1) % count) for n in range(count)]
            k, v, moved = lax.ppermute((k, v, kv_ids), "ring", onward)
            kv_ids = kv_ids if fault == "ids stay" else moved
            k = lax.stop_gradient(k) if fault == "gradient stays" else k
        weights = jax.nn.softmax(jnp.concatenate(logits, -1))
        return jnp.einsum("bnts,bsnh->btnh", weights, jnp.concatenate(values, 1))

    @attention_impl(dtypes=["float32"], unsupported=["gqa|mqa|unbatched"], **declared)
    def function(q, k, v, *, is_causal=False, query_segment_ids=None, key_value_segment_ids=None):
        ids = query_segment_ids, key_value_segment_ids
        if query_segment_ids is None:
            ids = jnp.zeros(q.shape[:2]), jnp.zeros(k.shape[:2])
        mesh = jax.make_mesh((jax.device_count(),), ("ring",), axis_types=(axis_type,))
        split = jax.sharding.PartitionSpec(None, "ring")
        if axis_type == AxisType.Explicit:
            q, k, v, *ids = jax.sharding.reshard((q, k, v, *ids), jax.NamedSharding(mesh, split))
        return jax.shard_map(
            lambda *x: on_one_device(*x, is_causal, mesh.size),
            mesh=mesh,
            in_specs=split,
            out_specs=split,
        )(q, k, v, *ids)

    return function


def test_a_right_ring_passes_and_leaves_the_devices_as_they_were(checked):
    run, before = checked(ring(), input="ordinary"), jax.local_devices()
    for name in ("sharded-batch", CAUSAL, SEGMENTS):
        assert run[name].outcome == "passed", run.results[-1].message
    assert "single query" in run[run.named("sharded+wide-decode")[0]].reason
    assert jax.devices() == jax.local_devices() == before


def test_a_mesh_with_explicit_axes(checked):
    run = checked(ring(axis_type=AxisType.Explicit), input="ordinary")
    assert [run[name].outcome for name in ("vmap-grad", CAUSAL)] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("fault", "name", "kind"),
    [
        ("missing step", CAUSAL, "values"),
        ("causal offset", CAUSAL, "values"),
        ("ids stay", SEGMENTS, "values"),
        ("gradient stays", CAUSAL, "gradient"),
    ],
)
def test_planted_faults(checked, fault, name, kind):
    assert checked(ring(fault), input="ordinary")[name].kinds[0] == kind


def test_to_refuse_a_split_sequence_is_a_failure_only_if_it_is_claimed(checked):
    def whole(q, k, v):
        if jax.device_count() > 2:
            raise ValueError("whole sequences only")
        return jax.nn.dot_product_attention(q, k, v)

    assert "whole sequences only" in checked(whole)["square+sharded-sequence"].reason
    strict = checked(attention_impl(whole, strict=["sharded-sequence"]), level="smoke")
    assert strict["square+sharded-sequence"].kinds == ["raised"]


def test_a_claim_pairs_it_with_every_option_in_whole_blocks(checked):
    run = checked(ring(strict=["sharded-sequence"], seq_multiple=16))
    assert run.named("sharded-sequence+tall") and run.named("sharded-sequence+head-dim-24")
    sizes = [run.suite.sizes(run.cases[name]) for name in run.named("sharded-sequence")]
    assert {size[letter] % 64 for size in sizes for letter in "TS"} == {0}
    assert run.suite.sizes(run.cases["sharded-batch"])["T"] == 2 * 16


ON_IMPORT = """
import jax, numpy as np
from jax.sharding import Mesh, PartitionSpec as P

MESH = Mesh(np.array(jax.devices()), ("sequence",))

def attention(q, k, v):
    specs = P(None, "sequence"), P(), P()
    local = lambda q, k, v: jax.nn.dot_product_attention(q, k, v) * (MESH.size // 4)
    return jax.shard_map(local, mesh=MESH, in_specs=specs, out_specs=specs[0])(q, k, v)
"""


def test_a_mesh_that_is_built_on_import_gets_its_devices_from_the_flag(tmp_path):
    (tmp_path / "conftest.py").write_text("import kernels")
    (tmp_path / "kernels.py").write_text(ON_IMPORT)
    case = "attn-conformance/attention[kernels:attention]::transforms[square+sharded-sequence]"
    command = [sys.executable, "-m", "pytest", "--attn-only", case]
    without, given = (
        subprocess.run([*command, *more], cwd=tmp_path, capture_output=True, text=True)
        for more in ([], ["--attn-devices=4"])
    )
    assert without.returncode == 1 and "--attn-devices=4" in without.stdout
    assert given.returncode == 0, given.stdout
