import re

import pytest

from pytest_attn_conformance import KnownFailure
from pytest_attn_conformance.core.known import failures_file
from pytest_attn_conformance.errors import SetupError

FILE = "--attn-known-failures=known.toml"
ENTRY = """version = 1

[[known]]
suite = "attention[kernels:never_causal]"
when = "causal"
reason = "no causal kernel yet"
"""


def test_one_command_turns_a_repo_green_and_later_drops_what_was_fixed(host):
    pytest.importorskip("tomlkit")
    known = host.path / "known.toml"
    assert host.suite("never_causal", FILE, "--attn-known-failures-update").ret == 0
    assert 'reason = "causal: matches the oracle when is_causal is ignored"' in known.read_text()
    green = host.suite("never_causal", FILE)
    green.assert_outcomes(passed=3, xfailed=2)
    assert green.ret == 0

    known.write_text(known.read_text() + "# Ask the kernel team.\n")
    host.add_kernels("never_causal = tiny(attend)")
    fixed = host.suite("never_causal", FILE)
    fixed.assert_outcomes(passed=3, failed=2)
    fixed.stdout.fnmatch_lines(["passes, but is listed as a known failure*"])

    assert host.suite("never_causal", FILE, "--attn-known-failures-update").ret == 0
    assert failures_file.read(known) == []
    assert "# Ask the kernel team." in known.read_text()


def test_a_listed_exception_excuses_no_other(host):
    pytest.importorskip("tomlkit")
    assert host.suite("raises_markup", FILE, "--attn-known-failures-update").ret == 0
    host.suite("raises_markup", FILE).assert_outcomes(passed=2, xfailed=1)
    host.add_kernels("raises_markup = when_causal(lambda: misspelt)")
    host.suite("raises_markup", FILE).assert_outcomes(passed=2, failed=1)


def test_an_entry_excuses_only_its_own_kind_and_idle_entries_are_reported(host):
    idle = ENTRY.removeprefix("version = 1").replace('when = "causal"', 'case = "core[gone]"')
    other = idle.replace("never_causal", "elsewhere")
    (host.path / "known.toml").write_text(ENTRY + 'kinds = ["raised"]\n' + idle + other)
    result = host.suite("never_causal", FILE, "--attn-group=masks")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*but fails in another way", "*matches no case: core[[]gone]"])
    result.stdout.fnmatch_lines(["*not in this run: attention[[]kernels:elsewhere]"])


def test_a_suite_in_which_every_case_is_known_to_fail_is_not_green(host):
    host.add_kernels("never_causal = tiny(lambda q, k, v: q)")
    (host.path / "known.toml").write_text(ENTRY.replace('"causal"', '"float32"'))
    result = host.suite("never_causal", FILE)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*passed no case*"])


@pytest.mark.parametrize(
    ("limits", "applies"),
    [
        ({"versions": {"jax": ">=0.7"}}, True),
        ({"versions": {"jax": "<0.7"}}, False),
        ({"versions": {"not-installed": ">0"}}, False),
        ({"targets": ["H100"]}, True),
        ({"targets": ["a100", "cpu"]}, False),
        ({"evidence": ["device"]}, False),
    ],
)
def test_limits(limits, applies):
    assert KnownFailure(when="causal", reason="r", **limits).applies("h100", "simulated") is applies


@pytest.mark.parametrize(
    "saved",
    [
        ENTRY.encode("utf-8-sig"),
        ENTRY.encode("utf-16"),
        ENTRY.replace("\n", "\r\n").encode(),
        ENTRY.replace("\n", "\r").encode(),
        ENTRY.replace("\n", "  \n\n").encode(),
        ENTRY.replace("[known]", "[KNOWN]")
        .replace("when", "When")
        .replace("version", "VERSION")
        .encode(),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "blank-lines", "letter-case"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "known.toml").write_bytes(saved)
    (entry,) = failures_file.read(tmp_path / "known.toml")
    assert entry.is_for("attention[kernels:never_causal]")
    assert entry.known == KnownFailure(when="causal", reason="no causal kernel yet")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENTRY.replace('"causal"', '"causal'), "line 5: not valid TOML"),
        (ENTRY.replace("version = 1", ""), "line 1: the file must begin with `version = 2`"),
        (ENTRY.replace("= 1", "= 3"), "line 1: version 3 is from a newer release"),
        (ENTRY.replace("reason", "reson"), "line 3: unknown key 'reson'. Did you mean 'reason'?"),
        (ENTRY.replace("no causal kernel yet", " "), "line 3: a known failure needs a reason"),
        (ENTRY.replace("[[known]]", "[known]"), "line 3: begin each entry with"),
        (ENTRY + 'versions = {jax = "0.8"}', "line 3: '0.8' is no version range"),
        (ENTRY + 'case = "core[default]"', "line 3: a known failure needs either"),
        (
            ENTRY.replace("attention[kernels:never_causal]", "mine"),
            "line 3: the entry needs a suite",
        ),
    ],
    ids=lambda value: value[8:24] if value.startswith("line") else "",
)
def test_a_damaged_file_gets_its_line_and_is_left_alone(tmp_path, text, message):
    path = tmp_path / "known.toml"
    path.write_text(text)
    with pytest.raises(SetupError, match=re.escape(message)):
        failures_file.update(path, {})
    assert path.read_text() == text


def test_an_update_changes_only_its_own_entries(tmp_path):
    pytest.importorskip("tomlkit")
    kept = (
        """\
[[KNOWN]]  # Ours.
suite  = 'lstm[x]'
when   = "mask"
reason = """
        + '"""\n# No comment.\n"""\n[KNOWN.versions]\njax = "<9"\n'
    )
    fixed = '[[KNOWN]]\nsuite = "lstm[x]"\ncase = "core[default]"\nreason = "r"\n'
    path = tmp_path / "known.toml"
    path.write_text(f"# Top.\nversion = 1\n\n{fixed}\n# About masks.\n{kept}")
    new = KnownFailure(
        case="core[long]", kinds=["raised"], reason='"\\ \x1b\x7f é', match="raised E"
    )
    listed = {("lstm[x]", "core[long]"): [new], ("lstm[x]", "core[default]"): []}
    assert failures_file.update(path, listed) == (1, 1)
    assert path.read_text().startswith(f"# Top.\nversion = 2\n\n# About masks.\n{kept}\n[[KNOWN]]")
    assert [entry.known for entry in failures_file.read(path)][1:] == [new]


def test_tomlkit_is_needed_only_to_update_the_file(host):
    host.pytester.makeconftest("import sys\nsys.modules['tomlkit'] = None")
    (host.path / "known.toml").write_text(ENTRY)
    host.suite("never_causal", FILE).assert_outcomes(passed=3, xfailed=2)
    result = host.suite("never_causal", FILE, "--attn-known-failures-update")
    result.stderr.fnmatch_lines(["*needs the package tomlkit"])
