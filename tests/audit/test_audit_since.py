"""The gate against a git revision, the cap, and lowering the baseline."""

import json
import os
import subprocess

import pytest

SINCE = "--attn-audit-since=HEAD"
TESTS = """
import pytest
from package import SIZES, built

@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", range({}))
def test_big(size, dtype): pass
"""


def git(pytester, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=pytester.path, text=True)


@pytest.fixture
def repo(pytester, monkeypatch):
    """Its package lies under src, as an editable install has it, with a file that is not in git."""
    pytester.makeini("[pytest]\ntestpaths = tests")
    files = {"src/package/__init__": "SIZES = range(6)", "src/package/built": ""}
    pytester.makepyfile(**files, **{"tests/test_a": TESTS.format(4)})
    (pytester.path / ".gitignore").write_text("built.py\n.pytest_cache\nstdout\nstderr\n")
    monkeypatch.setenv("PYTHONPATH", str(pytester.path / "src"), prepend=":")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for command in (["init", "-q"], ["add", "--all"], ["commit", "--no-gpg-sign", "-qm", "first"]):
        git(pytester, *command)
    return lambda *flags: pytester.runpytest_subprocess("-p", "no:randomly", *flags)


def test_growth_in_the_source_or_the_tests_fails_and_the_work_tree_is_untouched(pytester, repo):
    repo(SINCE).stdout.fnmatch_lines(["Gate passed against HEAD: 24 -> 24 tests."])
    pytester.makepyfile(**{"src/package/__init__": "SIZES = range(9)"})
    git(pytester, "add", "src")
    before = git(pytester, "status", "--porcelain")
    result = repo(SINCE, str(pytester.path / "tests"))
    result.stdout.fnmatch_lines(
        ["FAILED tests/test_a.py::test_big: 24 -> 36 *new values of size: 6*"]
    )
    assert result.ret == 1 and git(pytester, "status", "--porcelain") == before


def test_paths_from_outside_and_a_renamed_folder_lead_to_the_revision(pytester, repo, monkeypatch):
    pytester.makepyfile(**{"tests/types": "", "tests/test_a": TESTS.format(9)})
    git(pytester, "mv", "tests", "unit")
    monkeypatch.chdir(pytester.path.parent)
    result = repo(SINCE, f"{pytester.path.name}/unit")
    result.stdout.fnmatch_lines(["FAILED unit/test_a.py::test_big: 24 -> 54 cases*"])


def test_a_package_that_has_moved_is_found_where_it_was(pytester, repo, monkeypatch):
    (pytester.path / "src").rename(pytester.path / "lib")
    pytester.makepyfile(**{"lib/package/__init__": "SIZES = range(9)"})
    (site := pytester.path.with_name(f"{pytester.path.name}-site")).mkdir()
    (site / "sitecustomize.py").write_text(
        f"import sys; sys.path.append({str(pytester.path / 'lib')!r})"
    )
    monkeypatch.setenv(
        "PYTHONPATH", os.environ["PYTHONPATH"].replace(str(pytester.path / "src"), str(site))
    )
    repo(SINCE).stdout.fnmatch_lines(["FAILED tests/test_a.py::test_big: 24 -> 36 cases*"])


def test_the_markdown_leads_with_what_changed(pytester, repo):
    pytester.makepyfile(**{"tests/test_new": TESTS.format(3)})
    assert repo(SINCE, "tests/test_new.py", "--attn-report=a.md").ret == 0
    lines = [line for line in (pytester.path / "a.md").read_text().splitlines() if line]
    assert lines[2].startswith("Gate passed against HEAD: 0")
    assert any(line.startswith(r"| +18 | 0 | 18 | tests/test_new.py") for line in lines)


def test_a_file_that_was_broken_then_fails_the_gate(pytester, repo):
    pytester.makepyfile(**{"tests/test_b": "import gone"})
    git(pytester, "add", "tests")
    git(pytester, "commit", "--no-gpg-sign", "-qm", "broken")
    pytester.makepyfile(**{"tests/test_b": TESTS.format(9)})
    result = repo(SINCE, "-x")
    result.stdout.fnmatch_lines(["These do not collect at HEAD*tests/test_b.py*", "Gate failed*"])
    assert result.ret == 1 and repo(SINCE, "--ignore=tests/test_b.py").ret == 0
    repo(SINCE, "tests/test_b.py").stderr.fnmatch_lines(["*HEAD cannot be collected*", "*gone*"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--attn-audit-since=origin/main"], "git knows no revision 'origin/main'. A shallow"),
        (["--attn-audit-since="], "needs a git revision"),
        ([SINCE, "--attn-audit-baseline=b.json"], "takes the place of a baseline"),
        (["--attn-audit-lower"], "needs a file"),
        (["--attn-audit-lower", "--attn-audit-update"], "may raise the baseline"),
        (["--attn-audit", "-oattn_audit_function_cap=many"], "must be a whole number"),
    ],
)
def test_bad_options(repo, audit, flags, message):
    run = audit(*flags).run
    assert run.ret == pytest.ExitCode.USAGE_ERROR and message in run.stderr.str()


def counted(**counts):
    test = "@pytest.mark.parametrize('n', range({1}))\ndef test_{0}(n): pass\n"
    return "import pytest\n" + "".join(test.format(*each) for each in counts.items())


def test_the_cap_holds_with_no_baseline_and_against_an_update(pytester, audit):
    pytester.makepyfile(test_a=counted(a=10, b=11))
    assert audit("-oattn_audit_function_cap=11").run.ret == 0
    for flags in ([], ["--attn-audit-baseline=b.json", "--attn-audit-update"]):
        run = audit("-oattn_audit_function_cap=10", *flags).run
        run.stdout.fnmatch_lines(["FAILED test_a.py::test_b: * 11 cases, limit 10; *function_cap"])
        assert run.ret == 1 and not (pytester.path / "b.json").exists()


def test_lowering_never_raises(pytester, audit):
    def stored():
        functions = json.loads((pytester.path / "b.json").read_text())["functions"]
        return {name[-1]: entry["count"] for name, entry in functions.items()}

    lower = ("--attn-audit-baseline=b.json", "--attn-audit-lower")
    pytester.makepyfile(test_a=counted(a=10, b=12, c=30))
    audit(lower[0], "--attn-audit-update")
    pytester.makepyfile(test_a=counted(a=5, b=14, d=2))
    assert audit(*lower).run.ret == 0 and stored() == {"a": 5, "b": 12}
    pytester.makepyfile(test_a=counted(a=10, b=2))
    assert audit(*lower).run.ret == 1 and stored() == {"a": 5, "b": 12}


GENERATED = """
import unittest

class Test(unittest.TestCase):
    def test_other(self): pass

def add(n):
    def test_made(self): assert n >= 0
    setattr(Test, f"test_made_{{n}}", test_made)

for n in range({}): add(n)
"""


def test_generated_tests_grow_as_one_function_under_old_and_new_baselines(pytester, audit):
    cases = ["test_other", *(f"test_made_{n}" for n in range(60))]
    functions = {f"test_a.py::Test::{name}": {"count": 1} for name in cases}
    old = {"format": "attn-audit-baseline", "version": 1, "functions": functions}
    (pytester.path / "old.json").write_text(json.dumps(old))
    pytester.makepyfile(test_a=GENERATED.format(60))
    audit("--attn-audit-baseline=new.json", "--attn-audit-update")
    for count, status in ((60, 0), (70, 0), (240, 1)):
        pytester.makepyfile(test_a=GENERATED.format(count))
        for name in ("old", "new"):
            run = audit(f"--attn-audit-baseline={name}.json", "-oattn_audit_suite_growth=999").run
            assert run.ret == status
    run.stdout.fnmatch_lines(["FAILED test_a.py::Test::test_made: 60 -> 240 cases*"])
    (pytester.path / "test_a.py").unlink()
    pytester.makepyfile(test_b=GENERATED.format(60).replace("test_made", "test_renamed"))
    audit("--attn-audit-baseline=old.json").run.stdout.fnmatch_lines(["Gate passed*61 -> 61*"])
