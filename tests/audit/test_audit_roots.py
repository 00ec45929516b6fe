"""One baseline, and runs that have different root directories or see different files."""

import json
import shutil
import subprocess

import pytest

LOWER, UPDATE = "--attn-audit-lower", "--attn-audit-update"


def counted(count):
    return f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_it(n): pass\n"


def git(*arguments):
    subprocess.run(["git", *arguments], check=True, capture_output=True)


@pytest.fixture
def run(pytester, audit):
    """Gives the counts that a run leaves in the baseline, by file."""
    pytester.makepyfile(**{"a/test_a": counted(30), "a/test_gone": "def test_it(): 0"})
    pytester.makepyfile(**{"b/test_b": counted(40)})
    (pytester.path / "a/pytest.ini").write_text("[pytest]")

    def stored(*arguments, path="counts.json"):
        assert audit(f"--attn-audit-baseline={path}", *arguments).run.ret == 0
        functions = json.loads((pytester.path / path).read_text())["functions"]
        return {key.partition("::")[0]: entry["count"] for key, entry in functions.items()}

    return stored


@pytest.mark.parametrize("flag", [LOWER, UPDATE])
@pytest.mark.parametrize("path", ["counts.json", "a/counts.json", "b/counts.json"])
def test_a_folder_with_its_own_configuration_touches_only_its_entries(pytester, run, flag, path):
    run("--rootdir=.", ".", UPDATE, path=path)
    pytester.makepyfile(**{"a/test_a": counted(25)})
    (pytester.path / "a/test_gone.py").unlink()
    (pytester.path / "b/test_b.py").unlink()
    assert run("a", flag, path=path) == {"a/test_a.py": 25, "b/test_b.py": 40}


@pytest.mark.parametrize("path", ["ci/counts.json", "../outside-the-repository.json"])
def test_folders_with_the_same_file_names_share_a_baseline(pytester, run, path):
    git("init", "-q")
    shutil.copytree(pytester.path / "a", pytester.path / "c")
    pytester.makepyfile(**{"c/test_a": counted(5)})
    run("a", UPDATE, path=path)
    expected = {"a/test_a.py": 30, "a/test_gone.py": 1, "c/test_a.py": 5, "c/test_gone.py": 1}
    assert run("c", UPDATE, path=path) == expected
    assert run("c", LOWER, path=path) == expected


def test_a_checkout_inside_another_reads_the_keys_as_its_own(pytester, run, monkeypatch):
    run(UPDATE)
    shutil.copytree(pytester.path / "b", pytester.path / "inner/b")
    shutil.copy(pytester.path / "counts.json", pytester.path / "inner")
    monkeypatch.chdir(pytester.path / "inner")
    git("init", "-q")
    path = pytester.path / "inner/counts.json"
    assert run(LOWER, path=path) == {"b/test_b.py": 40}


def test_files_outside_the_root_keep_their_entries(run):
    expected = {"a/test_a.py": 30, "a/test_gone.py": 1, "b/test_b.py": 40}
    assert run("a", "b", UPDATE) == run("a", LOWER) == run("a", "b", LOWER) == expected


def test_keys_that_are_plain_node_ids_open_whole(pytester, run):
    counts = {"test_a.py": 30, "test_gone.py": 1, "test_b.py": 40}
    functions = {f"{file}::test_it": {"count": count} for file, count in counts.items()}
    old = {"format": "attn-audit-baseline", "version": 1, "functions": functions}
    (pytester.path / "counts.json").write_text(json.dumps(old))
    assert run("a", "b") == counts
    assert run("a", "b", LOWER) == {"a/test_a.py": 30, "a/test_gone.py": 1, "b/test_b.py": 40}


@pytest.mark.parametrize("absent", ["sparse", "submodule"])
def test_files_that_are_not_checked_out_keep_their_entries(pytester, run, absent):
    git("init", "-q")
    before = run(UPDATE)
    if absent == "sparse":
        git("add", "b/test_b.py")
        git("update-index", "--skip-worktree", "b/test_b.py")
    else:
        git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},b")
    (pytester.path / "b/test_b.py").unlink()
    assert run(LOWER) == before
