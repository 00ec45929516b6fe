import pytest


def test_without_a_flag_it_adds_no_test_and_imports_neither_jax_nor_numpy(host):
    host.pytester.makepyfile(
        test_host="""
        import sys

        def test_imports():
            assert "pytest_attn_conformance.plugin" in sys.modules
            assert not {"jax", "numpy", "pytest_attn_conformance.core"} & set(sys.modules)
        """
    )
    result = host.run("--strict-markers", "-m", "not attn_conformance")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("attn-conformance*")


@pytest.mark.parametrize("flags", [[], ["-p", "pytest_attn_conformance.plugin"]], ids=["", "named"])
def test_it_loads_with_no_warning_and_leaves_the_import_system_alone(host, flags):
    host.pytester.makepyfile(
        test_host="""
        import sys

        def test_finders():
            assert type(__loader__).__name__ == "AssertionRewritingHook"
            assert "pytest_attn_conformance" not in [f.__module__ for f in sys.meta_path]
        """
    )
    host.run("-W", "error", *flags).assert_outcomes(passed=1)


def test_no_backend_starts_before_the_hosts_collection_hook(host):
    host.pytester.makeconftest(
        """
        import sys

        def pytest_collection():
            assert "jax" not in sys.modules
        """
    )
    assert host.suite("right", "--collect-only").ret == 0


def test_help_lists_the_flags_and_ini_options(host):
    host.run("--help").stdout.fnmatch_lines(
        ["*--attn-impl=SPEC*", "*--lstm-impl=SPEC*", "*attn_level*"]
    )


def test_a_jax_that_does_not_import_gets_one_line(host):
    host.use_jax()
    host.pytester.makepyfile(jax="raise RuntimeError('jaxlib is too new')")
    result = host.suite("right")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: *importing * failed: RuntimeError: jaxlib is too new"])
