"""The standalone script of a failure."""

import sys

import pytest

WITHOUT_PLUGIN = (
    "import runpy, sys; sys.modules['pytest_attn_conformance'] = None; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)


def run_script(host):
    (script,) = (host.path / "repro").iterdir()
    return host.pytester.run(sys.executable, "-c", WITHOUT_PLUGIN, script)


def test_it_fails_without_the_plugin_until_the_fault_is_fixed(host):
    host.use_jax()
    host.suite("never_causal", "--attn-repro=repro").assert_outcomes(passed=3, failed=2)
    result = run_script(host)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["output of the plain call: ???? of 1920 elements differ"])
    host.add_kernels("never_causal = tiny(attend)")
    assert run_script(host).ret == 0


@pytest.mark.parametrize(
    ("source", "case"),
    [
        (
            "from jax.nn import dot_product_attention as right",
            "attention[mine.py:f]::transforms[bias-shared+sharded-batch]",
        ),
        ("from lstm import right", "lstm[mine.py:f]::masks[lengths]"),
    ],
    ids=["sharded-attention", "lstm"],
)
def test_it_carries_the_transform_and_the_operator(host, source, case):
    host.use_jax()
    host.pytester.makepyfile(
        lstm="""
        import jax, jax.numpy as jnp

        def right(x, h, c, W, U, b, seq_lengths):
            ys = []
            for t in range(x.shape[1]):
                i, f, g, o = jnp.split(x[:, t] @ W + h @ U + b, 4, -1)
                new_c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
                live = (t < seq_lengths)[:, None]
                h = jnp.where(live, jax.nn.sigmoid(o) * jnp.tanh(new_c), h)
                c = jnp.where(live, new_c, c)
                ys.append(h)
            return jnp.stack(ys, 1), h, c
        """,
        mine=f"{source}\ndef f(x, *rest, **options): return right(x * 1.5, *rest, **options)",
    )
    host.run(f"attn-conformance/{case}", "--attn-repro=repro", "--attn-no-diagnose")
    broken = run_script(host)
    assert broken.ret == 1 and "Traceback" not in broken.stderr.str()
    host.pytester.makepyfile(mine=f"{source}\nf = right")
    assert run_script(host).ret == 0


def test_a_built_ins_script_holds_its_source_and_says_when_it_simulates(host):
    host.run(
        "attn-conformance/attention[cudnn]::masks[window-left]", "--runxfail", "--attn-repro=repro"
    )
    (script,) = (host.path / "repro").iterdir()
    assert 'implementation="cudnn"' in script.read_text()
    result = host.pytester.run(sys.executable, script)
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["No H100 is attached: simulating*", "output of the plain call: 7* differ"]
    )


def test_it_keeps_segment_ids_that_float32_would_merge_and_pastes_no_import_of_ours(host):
    host.use_jax()
    source = """
        import jax

        def f(q, k, v, *, query_segment_ids=None, key_value_segment_ids=None):
            same = query_segment_ids[:, None, :, None] == key_value_segment_ids[:, None, None, :]
            return {} * jax.nn.dot_product_attention(q, k, v, mask=same)
        """
    host.pytester.makepyfile(mine=source.format(2))
    flags = ("-k", "scattered-ids", "--attn-repro=repro", "--attn-no-diagnose")
    host.run("--attn-impl=mine.py:f", *flags).assert_outcomes(failed=1)
    assert run_script(host).ret == 1
    host.pytester.makepyfile(mine=source.format("1.0"))
    assert run_script(host).ret == 0
