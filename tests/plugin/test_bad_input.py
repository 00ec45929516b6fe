"""Bad input gets one message that names the cause, and no traceback."""

import re

import pytest

from pytest_attn_conformance import KnownFailure, attention_impl, lstm_impl
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.library import loading
from pytest_attn_conformance.library.start import operator_named, suite_for

ATTENTION = operator_named("attention")
SHAPE = {"B": 1, "T": 16, "S": 16, "N": 4, "K": 2, "H": 8}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--attn-impl=cudn"], "unknown implementation 'cudn'. Did you mean 'cudnn'?"),
        (["--attn-impl=xla", "--attn-group=mask"], "unknown group 'mask'. Did you mean 'masks'?"),
        (["--attn-impl=xla", "--attn-level=full"], "Choose from: smoke, standard, thorough"),
        (["--attn-impl=xla", "--attn-target=h10"], "Did you mean 'h100'?"),
        (["--attn-impl=xla", "--attn-seed=x"], "--attn-seed takes a whole number"),
        (["--attn-impl=xla", "--attn-report=out.txt"], "writes .json, .md or .html"),
        (["--attn-impl=xla", "--attn-report=kernels.py/out.json"], "cannot write"),
        (["--attn-impl=xla", "--attn-known-failures=nowhere.toml"], "there is no file"),
        (["--attn-impl=cudnn", "--attn-require=device"], "no GPU is attached"),
        (["--attn-backend=cudnn"], "--attn-backend needs one of --attn-impl, "),
        (["--attn-impl=xla", "--attn-target=gpu"], "For a GPU: h100, a100"),
        (["--attn-impl=xla", "--attn-repro=kernels.py"], "--attn-repro takes a folder"),
        (["--attn-audit-update", "--attn-audit-baseline=b.json", "--attn-report=b.json"], "keep"),
        (["--attn-only"], "--attn-only needs one of --attn-impl, "),
        (["attn-conformance/attention[kernels:right]::masks[casual]"], "Did you mean 'causal'?"),
    ],
    ids=lambda value: value[-1].split("::")[-1] if isinstance(value, list) else "",
)
def test_command_line(host, args, message):
    result = host.run(*args)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert [line for line in result.errlines if line] == [result.errlines[0]]
    assert message in result.errlines[0]
    result.stdout.no_fnmatch_line("*passed*")


def test_under_xdist_the_message_is_as_plain(host):
    result = host.run("--attn-impl=cudn", "-n", "2")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["*Did you mean 'cudnn'?*"])
    assert "INTERNALERROR" not in result.stdout.str() + result.stderr.str()


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("", "absent.py:f", "there is no file absent.py"),
        ("", "absent.module:f", "no module 'absent' is installed"),
        ("", "mine.py", "name the function too"),
        ("", "mine.py::f", "with one colon"),
        ("def attend(): ...", "mine.py:atend", "Did you mean 'attend'?"),
        ("f = 3", "mine.py:f", "f is not callable: it is of type int"),
        ("import absent", "mine.py:f", "No module named 'absent'\n  at mine.py:1: import absent"),
        ("def f(:", "mine.py:f", "importing mine.py failed: SyntaxError"),
        ("raise SystemExit(0)", "mine.py:f", "importing mine.py failed: SystemExit"),
    ],
)
def test_spec(pytester, source, spec, message):
    (pytester.path / "mine.py").write_text(source)
    with pytest.raises(SetupError, match=re.escape(message)):
        loading.load("attention", spec, [pytester.path])


def test_a_file_inside_a_package_keeps_its_relative_imports(pytester):
    package = pytester.mkpydir("nested_package")
    (package / "base.py").write_text("def f(): return 7")
    (package / "mine.py").write_text("from .base import f")
    assert loading.load("attention", "nested_package/mine.py:f", [pytester.path])() == 7


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"dtype": ["float32"]}, "unknown declaration 'dtype'. Did you mean 'dtypes'?"),
        ({"dtypes": "float32"}, 'dtypes takes a list such as ["bfloat16"]'),
        ({"dtypes": ["float64"]}, "unknown dtype 'float64'"),
        ({"dtypes": []}, "leaves no case: no dtype is claimed"),
        ({"unsupported": ["batched", "batch-of-one", "unbatched"]}, "no batch is claimed"),
        ({"unsupported": ["!causal+jit", "!causal+!jit", "causal"]}, "every combination"),
        ({"unsupported": ["gqaa"]}, "Did you mean 'gqa'?"),
        ({"backend": "cudn"}, "Did you mean 'cudnn'?"),
        ({"backend": "cudnn", "fused_when": "mask"}, "fused_when holds for no case"),
        ({"fused_when": "causal"}, "but none is declared"),
        (
            {"backend": "cudnn", "fused_when": lambda c: c.has("gqa") or c.has("casual")},
            "'causal'?",
        ),
        ({"backend": "cudnn", "fused_when": lambda c: c["head dim"]}, "Did you mean 'head_dim'?"),
        (
            {"backend": "cudnn", "fused_when": lambda q, k: True},
            "fused_when(case) raised TypeError",
        ),
        ({"unsupported": ["gqa|!causal"]}, "'!' negates a whole term"),
        ({"on": {"gpu": "cudnn"}}, "on takes a dict for each platform"),
        ({"value_dim": "no"}, "value_dim takes True or False"),
        ({"seq_multiple": 0}, "seq_multiple takes a positive whole number"),
        ({"layout": "BHTN"}, "unknown layout"),
        ({"keywords": {"mask": "attn_mask"}}, "'attn_mask', which the function lacks"),
        ({"on": {"gpu": {"backnd": "cudnn"}}}, "Did you mean 'backend'?"),
        ({"shapes": [{**SHAPE, "K": 3}]}, "N=4 is not a multiple of K=3"),
        ({"shapes": [{**SHAPE, "options": "mask-full"}]}, "unknown claimed value 'mask-full'"),
        ({"shapes": [{**SHAPE, "T": 10**12}]}, "even when it is checked on a sample"),
        ({"known_failures": [KnownFailure(when="casual", reason="r")]}, "Did you mean 'causal'?"),
    ],
)
def test_declaration(declared, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        function = attention_impl(**declared)(lambda q, k, v, is_causal=False: q)
        suite_for(ATTENTION, "mine", function, Settings())


def test_a_function_of_another_operator_than_the_flag_names():
    with pytest.raises(SetupError, match="declared as lstm, not as paged"):
        suite_for(operator_named("paged"), "mine", lstm_impl(lambda *arrays: None), Settings())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda q, k: q, "cannot be called as attention(query, key, value)"),
        (lambda q, k, v, *, config: q, "'config'"),
    ],
)
def test_signature(function, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        suite_for(ATTENTION, "mine", function, Settings())
