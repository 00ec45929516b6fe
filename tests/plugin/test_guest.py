"""The suite beside a strict host, and beside implementations with bad manners."""

import pytest

pytestmark = pytest.mark.jax_version


def test_a_strict_host_passes_and_finds_jax_as_it_left_it(host):
    host.use_jax()
    pytest.importorskip("pytest_randomly")
    host.pytester.makeini(
        """
        [pytest]
        filterwarnings = error
        python_functions = check_*
        addopts = --strict-markers --import-mode=importlib
        """
    )
    host.pytester.makeconftest(
        """
        import jax, pytest

        jax.config.update("jax_numpy_dtype_promotion", "strict")
        jax.config.update("jax_numpy_rank_promotion", "raise")

        def state():
            return dict(jax.config.values), jax.devices(), jax.devices()[0].platform

        @pytest.fixture(autouse=True)
        def x64(request):
            jax.config.update("jax_enable_x64", True)
            before = state()
            yield
            assert state() == before
            with open("fixture-ran", "a") as log:
                log.write(request.node.name + "\\n")
        """
    )
    host.pytester.makepyfile(
        test_host="""
        import jax, pytest

        def check_no_simulation_is_left():
            x = jax.numpy.ones((1, 4, 2, 8), "bfloat16")
            with pytest.raises(RuntimeError, match="cuDNN"):
                jax.nn.dot_product_attention(x, x, x, implementation="cudnn")
        """
    )
    cases = [
        "attn-conformance/attention[xla]::edges[bfloat16+bias-float32]",
        "attn-conformance/attention[cudnn]::masks[causal]",
        "attn-conformance/attention[cudnn]::transforms[sharded-batch]",
        "attn-conformance/lstm[cudnn]::masks[lengths]",
    ]
    result = host.pytester.runpytest_subprocess(
        "-p", "randomly", "-p", "no:cacheprovider", *cases, "."
    )
    result.assert_outcomes(passed=5)
    assert "masks[causal]" in (host.path / "fixture-ran").read_text()


def test_an_implementation_that_changes_the_configuration_spoils_nothing(host):
    host.use_jax()
    host.add_kernels(
        """
@tiny
def meddles(q, k, v, *, is_causal=False):
    jax.config.update("jax_log_compiles", True)
    jax.config.update("jax_enable_x64", True)
    return attend(q, k, v, is_causal)
"""
    )
    host.pytester.makeconftest(
        """
        import jax, pytest

        @pytest.fixture(autouse=True)
        def unchanged():
            yield
            assert not jax.config.jax_log_compiles and not jax.config.jax_enable_x64
        """
    )
    host.suite("meddles").assert_outcomes(passed=3)


def test_an_implementation_that_donates_its_inputs_spoils_nothing(host):
    host.use_jax()
    host.add_kernels("donates = jax.jit(lambda q, k, v: attend(q, k, v), donate_argnums=(0, 1, 2))")
    result = host.suite("donates", "-k", "default or eager or edges[high-logits]")
    # JAX cannot take its gradient without jit, since the backward pass needs what was donated.
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        ["*donates] ..", "*eager: raised RuntimeError: Array has been deleted*"]
    )


def test_a_warning_from_the_implementation_is_no_failure(host):
    host.add_kernels(
        "import warnings\nwarnings.warn('on import')\n"
        "warns = when_causal(lambda: warnings.warn('slow'))"
    )
    assert host.suite("warns", "-W", "error", "-k", "causal").ret == 0


def test_a_debug_print_beside_the_kernel_is_no_failure(host):
    host.use_jax()
    host.add_kernels(
        """
@attention_impl(backend="cudnn", dtypes=["bfloat16"])
def prints(q, k, v):
    jax.debug.print("largest query: {}", q.max())
    return jax.nn.dot_product_attention(q, k, v, implementation="cudnn")
"""
    )
    result = host.suite("prints", "--attn-group=core,transforms", "-k", "default or eager or shard")
    assert result.ret == 0 and result.parseoutcomes()["passed"] >= 4
