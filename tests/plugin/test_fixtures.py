"""To the host's fixtures and hooks, the cases are the tests of one more module."""

import shlex

import pytest

from pytest_attn_conformance.core.known import failures_file

SUITE = "attn-conformance/attention[kernels:needs_mode]"
NEEDS_MODE = """
@tiny
def needs_mode(q, k, v):
    return attend(q, k, v) * {"right": 1, "also": 1, "wrong": 2}[os.environ["MODE"]]
"""
SETS_MODE = """
import os, pytest

@pytest.fixture(autouse=True, scope={scope!r}, params={params!r})
def mode(request):
    os.environ["MODE"] = getattr(request, "param", "right")
    yield
    del os.environ["MODE"]
"""


@pytest.fixture
def host(host):
    host.add_kernels(NEEDS_MODE)
    return host


def in_tests(host, conftest, folder="tests"):
    (host.path / folder).mkdir(parents=True, exist_ok=True)
    (host.path / folder / "conftest.py").write_text(conftest)
    (host.path / folder / "test_inside.py").write_text("def test_inside(mode): pass")


@pytest.mark.parametrize("scope", ["class", "module", "package", "session"])
def test_a_fixture_of_any_scope_with_parameters(host, scope):
    host.pytester.makeconftest(SETS_MODE.format(scope=scope, params=["right", "also"]))
    result = host.suite("needs_mode")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["*ran 2 of 2 planned cases*"])


def test_each_parameter_is_traced_reported_listed_and_run_again_by_itself(host):
    host.use_jax()
    host.pytester.makeconftest(SETS_MODE.format(scope="function", params=["right", "wrong"]))
    result = host.suite("needs_mode", "--attn-report=report.json")
    assert host.outcomes() == {
        "core[right-default]": "passed",
        "core[wrong-default]": "failed",
        "edges[right-high-logits]": "passed",
        "edges[wrong-high-logits]": "failed",
    }
    again = next(line for line in result.outlines if line.startswith("again: "))
    host.run(*shlex.split(again)[2:]).assert_outcomes(failed=1)
    host.run(f"{SUITE}::core[default]").assert_outcomes(passed=1, failed=1)

    pytest.importorskip("tomlkit")
    known = "--attn-known-failures=k.toml"
    assert host.suite("needs_mode", known, "--attn-known-failures-update").ret == 0
    assert len(failures_file.read(host.path / "k.toml")) == 2
    result = host.suite("needs_mode", known)
    result.assert_outcomes(passed=2, xfailed=2)
    result.stdout.no_fnmatch_line("*matches no case*")


def test_hooks_find_what_a_test_function_has(host):
    host.pytester.makeconftest(
        """
        import inspect, pytest

        def pytest_collection_modifyitems(items):
            for item in items:
                assert type(item) is pytest.Function and item.getparent(pytest.Module)
                assert inspect.getsource(item.module) and item.module.__name__
                assert item.path.read_text() and item.cls is None
                assert item.function.__name__ == item.originalname
        """
    )
    host.run("--attn-impl=kernels:right", "-k", "default or own").assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("ini", "args", "own"),
    [
        ("testpaths = tests", [], 1),
        ("testpaths = tests", ["--attn-only"], 0),
        ("testpaths = tests", ["test_host.py"], 1),
        ("testpaths = tests", ["tests/test_inside.py", "test_host.py", "-n", "1"], 2),
        ("testpaths = docs tests/test_*.py", [], 1),
        ("", ["."], 2),
    ],
    ids=["all", "only", "elsewhere", "files", "pattern", "no testpaths"],
)
def test_the_conftest_of_the_tests_folder_applies_whatever_is_named(host, ini, args, own):
    host.pytester.makeini(f"[pytest]\n{ini}")
    in_tests(host, SETS_MODE.format(scope="module", params=None))
    result = host.run("--attn-impl=kernels:needs_mode", "--attn-group=core", *args)
    result.assert_outcomes(passed=1 + own)


def test_another_folder_can_be_named_and_its_hooks_apply_too(host):
    in_tests(host, "def pytest_runtest_setup(item): import os; os.environ['MODE'] = 'also'", "a/b")
    host.suite("needs_mode", "--attn-folder=a/b").assert_outcomes(passed=2)
    host.suite("needs_mode", "--attn-group=core").assert_outcomes(failed=1)
    result = host.suite("needs_mode", "--attn-folder=a/c")
    result.stderr.fnmatch_lines(["*--attn-folder takes a folder inside*"])


def test_a_conftest_that_cannot_be_loaded_is_named(host):
    in_tests(host, "import absent", "a")
    result = host.suite("needs_mode", "--attn-folder=a")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*the fixtures of *a, which*No module named 'absent'*"])


def test_last_failed_keeps_our_failures_when_the_hosts_lie_in_another_folder(host):
    in_tests(host, SETS_MODE.format(scope="module", params=["wrong"]))
    host.pytester.makepyfile(test_host="def test_own(): assert False")
    flags = ["--attn-impl=kernels:needs_mode", "--attn-group=core"]
    host.run(*flags).assert_outcomes(passed=1, failed=2)
    host.run(*flags, "--lf").assert_outcomes(failed=2)


def test_a_test_module_can_still_set_jax_up_when_it_is_imported(host):
    host.use_jax()
    host.pytester.makepyfile(
        test_host="""
        import os
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
        import jax

        def test_own():
            assert jax.device_count() == 3
        """
    )
    host.run("--attn-impl=kernels:right", "-k", "default or own").assert_outcomes(passed=2)


def test_a_conftest_that_adds_plugins_is_loaded_in_time_whatever_is_named(host):
    host.pytester.makeini("[pytest]\ntestpaths = src/checks")
    host.pytester.makepyfile(modes=SETS_MODE.format(scope="module", params=None))
    in_tests(host, "pytest_plugins = ['modes']", "src/checks")
    host.run(f"{SUITE}::core[default]", "test_host.py").assert_outcomes(passed=2)


def test_a_teardown_that_fails_is_in_the_report(host):
    host.pytester.makeconftest(SETS_MODE.format(scope="function", params=None) + "    1 / 0")
    assert host.suite("needs_mode", "--attn-report=report.json").ret == 1
    assert set(host.outcomes().values()) == {"failed"}


def test_a_hook_cannot_skip_a_whole_suite_unnoticed(host):
    host.pytester.makeconftest(
        "import pytest\ndef pytest_generate_tests(metafunc):\n"
        "    if 'own' not in metafunc.function.__name__: pytest.skip('no GPU')"
    )
    result = host.run("--attn-impl=kernels:right")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*keeps attention*from running (Skipped: no GPU)"])
