"""What a person reads, and the exit status, for each way that a run can end."""

import pytest


def test_a_green_run_says_what_it_rests_on(host):
    result = host.suite("right")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        [
            "attention[[]kernels:right]: 3 cases planned; evidence: CPU, numpy *",
            "attention[[]kernels:right]: 3 passed",
            "  kernel: none promised, so none checked",
            "  ran 3 of 3 planned cases (the full product has 2); no pairs",
            "  unclaimed: bfloat16, float16, *bias, mask, *",
        ]
    )


def test_a_failure_says_what_where_why_and_how_to_run_it_again(host):
    host.use_jax()
    result = host.suite("never_causal")
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(
        [
            "output differs: * elements; worst at [[]b=?, t=?, *]: got *, want *, bound *",
            "dquery differs: *",
            "matches the oracle when is_causal is ignored",
            "call: q=float32*, is_causal=True",
            "evidence: CPU, jax *",
            "again: pytest --attn-impl=kernels:never_causal --attn-only '*::masks*'",
            "  ran 5 of 5 planned cases (*); passing cases cover 50% of 4 pairs",
            "  2 failed: causal: matches the oracle when is_causal is ignored",
        ]
    )


def test_an_exception_shows_the_users_frames_and_none_of_ours(host):
    result = host.suite("raises_markup", "-k", "causal")
    result.stdout.fnmatch_lines(["> *raise error", "E *raised ValueError: <script>*"])
    result.stdout.no_fnmatch_line("*executor.py*")


def test_unsupported_skips_one_case(host):
    result = host.suite("refuses_causal")
    assert result.ret == 0
    result.assert_outcomes(passed=2, skipped=1)
    result.stdout.fnmatch_lines(["  1 unsupported: no causal kernel"])


def test_an_implementation_that_executed_no_case_fails_the_run_whatever_else_passed(host):
    result = host.run(
        "--attn-impl=kernels:refuses_all", "--attn-impl=kernels:right", "-k", "default or own"
    )
    result.assert_outcomes(passed=2, skipped=1)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*ERROR: attention[[]kernels:refuses_all] executed no case*"])


def test_cases_that_the_host_skips_check_nothing_either(host):
    host.pytester.makeconftest(
        "import pytest\n@pytest.fixture(autouse=True)\ndef gpu(): pytest.skip('needs a GPU')"
    )
    result = host.suite("right")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["  3 skipped: needs a GPU", "*executed no case*"])


def test_the_users_own_selection_may_leave_a_suite_out(host):
    assert host.run("--attn-impl=kernels:refuses_all", "-k", "test_own").ret == 0


def test_a_promised_kernel_that_is_absent_fails(host):
    host.use_jax()
    result = host.suite("right", "--attn-backend=cudnn", "-k", "default")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "*no call of a cuDNN kernel*",
            "  evidence: simulated H100, jax * (no accelerator ran this)",
            "  kernel: cudnn did the work, forward and backward, in 0 of the 1 cases checked",
        ]
    )


def test_a_promised_kernel_that_no_case_checked_fails_the_run(host):
    host.use_jax()
    host.add_kernels('idle = attention_impl(refuses_causal, backend="cudnn", fused_when="causal")')
    result = host.suite("idle")
    assert result.ret == 1 and "failed" not in result.parseoutcomes()
    result.stdout.fnmatch_lines(["*promises cudnn but checked it in no case, so the run fails"])


def test_a_selection_that_leaves_no_case_says_so(host):
    result = host.run("--attn-impl=kernels:right", "--attn-group=pairs")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["attn-conformance: no case was selected, so none ran"])


def test_an_exception_that_is_raised_only_once_fails_its_case(host):
    host.add_kernels(
        "errors = [OSError('first call')]\n"
        "raises_once = when_causal(lambda: errors and throw(errors.pop()))"
    )
    result = host.suite("raises_once")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["E *raised OSError: first call"])


def test_the_function_is_called_only_inside_its_own_item_and_never_for_a_skipped_one(host):
    host.use_jax()
    host.add_kernels(
        """
@tiny
def logs(q, k, v, *, is_causal=False, scale=None):
    with open("calls", "a") as log:
        print(os.environ["PYTEST_CURRENT_TEST"].split("::")[1], is_causal, scale, file=log)
    return attend(q, k, v, is_causal, scale)
"""
    )
    host.pytester.makeconftest(
        "import pytest\n"
        "def pytest_itemcollected(item):\n"
        "    if 'causal' in item.name: item.add_marker(pytest.mark.skip)"
    )
    host.suite("logs").assert_outcomes(passed=3, skipped=2)
    assert set((host.path / "calls").read_text().splitlines()) == {
        "core[default] (call) False None",
        "core[scale-custom] (call) False 0.37",
    }


def test_the_users_frames_are_shown_from_a_folder_named_jax(host):
    folder = host.path / "backends" / "jax"
    folder.mkdir(parents=True)
    (folder / "mine.py").write_text("def attention(q, k, v):\n    return 1 / 0")
    result = host.run("--attn-impl=backends/jax/mine.py:attention", "-k", "default")
    result.stdout.fnmatch_lines(["> *return 1 / 0", "E *raised ZeroDivisionError*"])


def test_an_error_of_the_plugins_is_never_written_down_as_a_known_failure(host):
    pytest.importorskip("tomlkit")
    host.pytester.makeconftest(
        "from pytest_attn_conformance.core import judge\njudge.ratios = None"
    )
    result = host.suite("right", "--attn-known-failures=k.toml", "--attn-known-failures-update")
    assert result.ret == 1 and "[[known]]" not in (host.path / "k.toml").read_text()
    result.stdout.fnmatch_lines(["  3 failed: an error in the plugin itself"])


@pytest.mark.parametrize(("newest", "times"), [("0.1", 1), ("99", 0)])
def test_a_jax_newer_than_the_tested_ones_is_named_once(host, newest, times):
    host.pytester.makeconftest(
        f"from pytest_attn_conformance import versions\nversions.NEWEST_JAX = {newest!r}"
    )
    result = host.suite("right", "-n", "1", "-k", "default")
    assert result.ret == 0
    assert result.stdout.str().count(f"is newer than {newest}, the newest that is tested") == times
