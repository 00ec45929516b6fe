"""A failure stands by itself: its call, its frames, its smallest case, and each cause once."""

import sys

import pytest

KERNELS = """
def helper(block):
    raise ValueError("no kernel for this block")

@tiny
def raises(q, k, v, *, is_causal=False):
    my_block = 4096
    return helper(my_block) if is_causal else attend(q, k, v)

@tiny
def raises_twice(q, k, v, *, is_causal=False, scale=None):
    if is_causal:
        helper(1)
    if scale is not None:
        raise ValueError("no kernel for this block")
    return attend(q, k, v)

@attention_impl(framework="numpy", layout="BNTH", dtypes=["float32"])
def wrong_layout(q, k, v):
    return q.swapaxes(1, 2)

@attention_impl(framework="numpy", dtypes=["float32"])
def forwards(q, k, v, **options):
    return attend(q, k, v, **options)

@attention_impl(dtypes=["float32"], unsupported=["gqa|mqa"])
def no_window(q, k, v, window_size=(-1, -1)):
    return attend(q, k, v)

@attention_impl(dtypes=["float32"], unsupported=["gqa|mqa|unbatched|paths"])
def nan_in_empty_rows(q, k, v, *, mask=True, bias=0.0, local_window_size=10**6):
    left, right = xp.broadcast_to(local_window_size, 2)
    behind = xp.arange(q.shape[1])[:, None] - xp.arange(k.shape[1])
    logits = xp.einsum("btnh,bsnh->bnts", q, k) * q.shape[-1] ** -0.5 + bias
    logits = xp.where(mask & (behind <= left) & (-behind <= right), logits, -xp.inf)
    weights = xp.exp(logits - logits.max(-1, keepdims=True))
    return xp.einsum("bnts,bsnh->btnh", weights / weights.sum(-1, keepdims=True), v)
"""


@pytest.fixture
def run(host):
    host.add_kernels(KERNELS)

    def case(name, id, *flags):
        return host.run(f"attn-conformance/attention[kernels:{name}]::{id}", "--attn-only", *flags)

    return case


def test_shapes_are_in_the_functions_own_layout(run):
    run("wrong_layout", "core[default]").stdout.fnmatch_lines(
        [
            "output is float32[[]4, 10, 6, 32], want float32[[]4, 6, 10, 32]",
            "call: q=*4, 6, 10, 32*",
        ]
    )


def test_the_call_has_the_functions_own_keywords_and_their_values(run):
    printed = run("no_window", "edges[square-blocks+window-large]", "--attn-no-diagnose").stdout
    assert "window_size=(70, 33)" in printed.str().partition("call: q=float32[2, 136, 6, 32]")[2]


@pytest.mark.parametrize("framework", ["numpy", "jax"])
def test_an_exception_shows_the_kernels_frames_and_their_locals(host, run, framework):
    if framework == "jax":
        host.use_jax()
    printed = run("raises", "masks[causal]", "-l", "--tb=long").stdout
    printed.fnmatch_lines(
        [">*return helper(my_block)*", "my_block*= 4096", ">*raise ValueError*", "E*call: q=*"]
    )
    printed.no_fnmatch_line("*pytest_attn_conformance/*.py:*")


def test_the_style_of_the_traceback_is_pytests(run):
    assert "def helper" not in run("raises", "masks[causal]", "--tb=short").stdout.str()
    run("raises", "masks[causal]", "--tb=line").stdout.fnmatch_lines(
        ["*kernels.py:*no kernel for*"]
    )


def test_the_debugger_opens_in_the_kernel(host, run):
    flags = "--attn-impl=kernels:raises", "--attn-only", "--pdb", "-x"
    ended = host.pytester.run(sys.executable, "-m", "pytest", *flags, stdin=b"p block + 1\nq\n")
    ended.stdout.fnmatch_lines(["> *kernels.py(*)helper()", "*4097"])


def test_the_smallest_case_fails_in_the_same_way_and_shows_its_own_error(run):
    printed = run("forwards", "masks[mask-2d+q-lengths+window-left]").stdout.str()
    first, smallest = printed.split("smallest failing case: ")[:2]
    assert "unexpected keyword argument 'mask'" in first
    assert smallest.startswith("mask-2d: raised TypeError") and "'mask'" in smallest.split("\n")[0]
    assert "call: q=" in smallest and "query_seq_lengths" not in smallest.split("evidence")[0]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_one_fault_is_shown_once_with_the_other_cases(host, run, monkeypatch, workers):
    monkeypatch.setenv("CI", "true")  # There pytest's short summary repeats each whole message.
    flags = "--attn-group=core,masks", "--attn-report=report.json", "-n", workers
    result = host.suite("nan_in_empty_rows", *flags)
    ((cause,),) = (suite["causes"] for suite in host.report()["suites"])
    assert cause["cause"].endswith("a row that sees no key is not finite")
    in_full, listed = result.stdout.str().split("short test summary")
    count = len(cause["cases"])
    assert count > 8 and result.parseoutcomes()["failed"] == listed.count("FAILED ") == count
    assert in_full.count("\nagain: ") == listed.count("again: ") == 1
    assert f"{count - 1} more cases fail for the same cause" in in_full
    assert [case for case in cause["cases"] if case not in in_full] == []


def test_the_same_words_from_two_places_are_two_causes(host, run):
    host.suite("raises_twice", "--attn-group=core,masks", "--attn-report=report.json")
    assert len(host.report()["suites"][0]["causes"]) == 2
