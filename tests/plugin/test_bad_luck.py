"""A full disk, Ctrl-C, odd text and a lost device each get one clear line and damage no file."""

import pytest

from pytest_attn_conformance.core.known import failures_file
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.testcount import baseline, junit

UPDATE = ["--attn-known-failures=k.toml", "--attn-known-failures-update"]
ENTRY = 'version = 1\n[[known]]\nsuite = "lstm[x]"\nwhen = "mask"\nreason = "r"\n'


def is_calm(result):
    text = result.stdout.str() + result.stderr.str()
    return "INTERNALERROR" not in text and "Traceback" not in text


@pytest.mark.parametrize(
    "line",
    [
        "kinds = " + "[" * 2000 + "]" * 2000,
        "match" + ".a" * 2000 + " = 1",
        "match = " + "1" * 5000,
        "match = 0x" + "f" * 5000,
        f'kinds = ["{"a" * 100_000}"]',
    ],
    ids=["brackets", "dots", "number", "hexadecimal", "text"],
)
def test_a_deep_or_huge_toml_value(tmp_path, line):
    (tmp_path / "k.toml").write_text(ENTRY + line)
    with pytest.raises(SetupError, match=r"k\.toml") as raised:
        failures_file.read(tmp_path / "k.toml")
    assert len(str(raised.value)) < 700 and "\n" not in str(raised.value)


def test_a_huge_number_in_a_baseline():
    with pytest.raises(SetupError, match=r"b\.json is damaged"):
        baseline.loads("1" * 5000, "b.json")


@pytest.mark.parametrize("encoding", ["shift_jis", "unheard-of", "utf-16", "latin-1"])
def test_a_junit_file_in_another_encoding(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?><testsuite><testcase name="a"/></testsuite>'
    path = tmp_path / "junit.xml"
    path.write_text(text, "ascii" if encoding == "unheard-of" else encoding)
    if encoding in ("utf-16", "latin-1"):
        assert junit.read_times(path) == [("a", 0)]
    else:
        with pytest.raises(SetupError, match=r"junit\.xml: .*encoding.*save it as UTF-8"):
            junit.read_times(path)


def test_a_lone_surrogate_in_a_message(host):
    pytest.importorskip("tomlkit")
    host.add_kernels("odd = when_causal(lambda: throw(OSError('no file \\udcff')))")
    result = host.suite("odd", "-n", "1", "--attn-report=report.html", *UPDATE)
    assert result.ret == 0 and is_calm(result)
    assert failures_file.read(host.path / "k.toml")[0].known.reason.endswith("no file \\udcff")


@pytest.mark.parametrize(
    ("error", "why", "status"),
    [("OSError(28, 'No space left')", "No space left", 1), ("KeyboardInterrupt", "interrupted", 2)],
    ids=["full disk", "ctrl-c"],
)
def test_a_write_that_fails_halfway(host, error, why, status):
    pytest.importorskip("tomlkit")
    host.pytester.makeconftest(
        f"""
        from pathlib import Path

        def write_half(path, data):
            path.write_text("half")
            raise {error}

        def pytest_runtestloop():
            Path.write_bytes = write_half
        """
    )
    kept = {"k.toml": ENTRY, "report.json": "{}"}
    for name, text in kept.items():
        (host.path / name).write_text(text)
    result = host.suite("never_causal", "-pno:cacheprovider", "--attn-report=report.json", *UPDATE)
    assert result.ret == status and is_calm(result)
    result.stdout.fnmatch_lines([f"ERROR: cannot write *{name}: {why}" for name in kept])
    assert (host.path / "k.toml").read_text() == ENTRY and host.report()["complete"] is False
    assert not list(host.path.glob(".*.tmp"))


def test_a_file_that_is_damaged_during_the_run(host):
    pytest.importorskip("tomlkit")
    host.add_kernels("edits = when_causal(lambda: open('k.toml', 'w').write('<<<<') / 0)")
    result = host.suite("edits", *UPDATE)
    assert result.ret == 1 and is_calm(result) and (host.path / "k.toml").read_text() == "<<<<"
    result.stdout.fnmatch_lines(["ERROR: cannot write *k.toml: *not valid TOML*"])


@pytest.mark.parametrize(
    ("action", "status"),
    [("throw(KeyboardInterrupt())", 2), ("pytest.fail('Timeout (>1s) from pytest-timeout.')", 1)],
    ids=["ctrl-c", "timeout"],
)
def test_an_interruption_inside_a_compiled_program_is_not_the_kernels_failure(host, action, status):
    host.use_jax()
    pytest.importorskip("tomlkit")
    host.add_kernels(
        f"import pytest\nf = when_causal(lambda: jax.debug.callback(lambda: {action}))"
    )
    result = host.suite("f", *UPDATE)
    assert result.ret == status and failures_file.read(host.path / "k.toml") == []


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["serial", "xdist"])
def test_a_lost_device_fails_no_later_case(host, workers):
    host.use_jax()
    host.add_kernels(
        """
from pytest_attn_conformance.targets import Evidence

Evidence.computed_on = "gpu"

def illegal_address(*args, **kwargs):
    jax.device_put = illegal_address
    raise RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")

faults = when_causal(illegal_address)
"""
    )
    result = host.suite("faults", "--attn-report=report.json", *workers)
    assert result.ret == 1
    later = {"edges[high-logits]": "passed"} if workers else {}
    assert host.outcomes() == {"core[default]": "passed", "masks[causal]": "failed", **later}
    result.stdout.fnmatch_lines(
        ["the device answers no call after this case*", "*ILLEGAL_ADDRESS*"]
    )
    if not workers:
        result.stdout.fnmatch_lines(["*the device is lost; with -n 1*"])
