"""What a person reads, and the exit status, for each way that a run can end."""


def test_a_green_run_says_what_it_rests_on(host):
    result = host.suite("right")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        [
            "attention[[]kernels:right]: 3 cases planned; evidence: CPU, jax *",
            "attention[[]kernels:right]: 3 passed",
            "  kernel: none promised, so none checked",
            "  ran 3 of 3 planned cases (the full product has 2); no pairs",
            "  unclaimed: bfloat16, float16, *bias, mask, *",
        ]
    )


def test_a_failure_says_what_where_why_and_how_to_run_it_again(host):
    result = host.suite("never_causal")
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(
        [
            "output differs: * elements; worst at [[]b=?, t=?, *]: got *, want *, bound *",
            "dquery differs: *",
            "matches the oracle when is_causal is ignored",
            "smallest failing case: causal: matches the oracle when is_causal is ignored",
            "evidence: CPU, jax *",
            "again: pytest --attn-impl=kernels:never_causal --attn-only '*::masks*'",
            "  ran 5 of 5 planned cases (*); passing cases cover 50% of 4 pairs",
            "  2 failed: causal: matches the oracle when is_causal is ignored",
        ]
    )


def test_an_exception_shows_the_users_frames_and_none_of_ours(host):
    result = host.suite("raises_markup", "-k", "causal")
    result.stdout.fnmatch_lines(["raised ValueError: <script>*", "  at kernels.py:*: raise error"])
    result.stdout.no_fnmatch_line("*runner.py*")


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
    host.add_kernels('idle = attention_impl(refuses_causal, backend="cudnn", fused_when="causal")')
    result = host.suite("idle")
    assert result.ret == 1 and "failed" not in result.parseoutcomes()
    result.stdout.fnmatch_lines(["*promises cudnn but checked it in no case, so the run fails"])


def test_a_selection_that_leaves_no_case_says_so(host):
    result = host.run("--attn-impl=kernels:right", "--attn-group=pairs")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["attn-conformance: no case was selected, so none ran"])
