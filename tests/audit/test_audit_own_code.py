"""--attn-audit-since measures the revision's own code, and leaves the work tree alone."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

TEST = "import pytest\n{}\n@pytest.mark.parametrize('n', range({}))\ndef test_it(n): pass\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write(folder, files)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in ("init -q", "add --all", "commit --no-gpg-sign -qm next"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def top(pytester, monkeypatch):
    write(top := pytester.path / "repo", {"pytest.ini": "[pytest]\ntestpaths = tests"})
    monkeypatch.chdir(top)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Each test starts pytest twice.
    return top


@pytest.fixture
def since(audit, top):
    return lambda: audit("-ppytest_attn_conformance.plugin", "--attn-audit-since=HEAD")


def counts(audited):
    assert audited.result, audited.run.stderr.str()
    return {c["name"]: (c["old"], c["new"]) for c in audited.result["gate"]["changes"]}


@pytest.mark.parametrize("site", ["../site-packages", ".venv/site-packages", "build/lib"])
def test_packages_that_are_installed_as_copies(top, since, monkeypatch, site):
    imports = {
        "package": "from package import N, _built",
        "module": "from module import N",
        "namespace": "from company.kernels import N",
        "renamed": "from renamed import N",
        "included": "from package.included import N",
        "data": "import pkgutil; N = int(pkgutil.get_data('tables', 'n.txt').split()[2])",
        "foreign": "from foreign import N",
    }
    places = {
        "src/package/sizes.py": "package/sizes.py",
        "src/module.py": "module.py",
        "python/company/kernels/__init__.py": "company/kernels/__init__.py",
        "lib/__init__.py": "renamed/__init__.py",
        "src/tables/n.txt": "tables/n.txt",
        "extra/included.py": "package/included.py",
    }
    package = {"src/package/__init__.py": "from .sizes import N", "src/tables/__init__.py": ""}
    tests = {f"tests/test_{name}.py": TEST.format(line, "N") for name, line in imports.items()}
    others = {".gitignore": ".venv\nbuild", "examples/foreign.py": "raise SystemExit"}
    commit(top, {**package, **tests, **others, **{name: f"N = 4\n{name!r}" for name in places}})
    write(top, {".venv/pyvenv.cfg": "", **{name: f"N = 40\n{name!r}" for name in places}})
    shutil.copytree(top / "src/package", top / site / "package")
    write(top / site, {installed: (top / name).read_text() for name, installed in places.items()})
    write(top / site, {"package/_built.py": "", "tables/__init__.py": "", "foreign.py": "N = 5"})
    monkeypatch.syspath_prepend(top / site)
    monkeypatch.setenv("PYTHONPATH", str(top / site), prepend=os.pathsep)
    audited = since()
    grown = {f"tests/test_{name}.py::test_it": (4, 40) for name in imports if name != "foreign"}
    assert counts(audited) == grown and audited.result["gate"]["borrowed"] == []
    assert audited.run.ret == 1


def test_a_submodule_is_at_the_commit_that_the_revision_names(top, since):
    commit(top / "sub", {"n.txt": "4"})
    commit(top, {"tests/test_a.py": TEST.format("", "int(open('sub/n.txt').read())")})
    commit(top / "sub", {"n.txt": "40"})
    assert counts(since()) == {"tests/test_a.py::test_it": (4, 40)}


def test_what_it_takes_from_the_work_tree_fails_the_gate_if_that_has_changed(top, since):
    head = f"import sys; sys.path.insert(0, {str(top / 'src')!r}); import sizes, same"
    size = f"sizes.N + int(open({str(top / 'n.txt')!r}).read())"
    files = {"src/sizes.py": "N = 2", "src/same.py": "", "n.txt": "2"}
    commit(top, {**files, "tests/test_a.py": TEST.format(head, size)})
    write(top, {"src/sizes.py": "N = 20", "n.txt": "20"})
    run = since().run
    run.stdout.fnmatch_lines(["HEAD used today's version*: n.txt, src/sizes.py. *", "Gate failed*"])
    assert run.ret == 1


def test_no_path_leads_from_the_revision_to_the_work_tree(top, since, monkeypatch):
    names = ["build/a", "note", "tracked/b", "build/link/c", "outer/d", "$WORKSPACE/build/e"]
    conftest = f"""
import os, subprocess
assert open("build/a").read() == "today"
subprocess.run("for name in {" ".join(names)}; do echo old > $name; done", shell=True, check=True)
"""
    (top / "tracked").symlink_to(top / "build")
    files = {".gitignore": "build\nnote\nouter", "tests/test_a.py": TEST.format("", 3)}
    commit(top, {**files, "tests/conftest.py": conftest})
    write(top, {"tests/conftest.py": "", "../elsewhere/d": "today", "note": "today"})
    write(top / "build", dict.fromkeys("abce", "today"))
    (top / "build/link").symlink_to(top / "build")
    (top / "outer").symlink_to(top.parent / "elsewhere")
    monkeypatch.setenv("WORKSPACE", str(top))
    assert since().run.ret == 0
    assert {Path(os.path.expandvars(name)).read_text() for name in names} == {"today"}


def test_a_write_by_an_absolute_path_is_refused(top, since):
    conftest = f"try: open({str(top / 'note')!r}, 'w')\nexcept OSError: pass"
    commit(top, {"tests/conftest.py": conftest, "tests/test_a.py": TEST.format("", 3)})
    write(top, {"tests/conftest.py": "", "note": "today"})
    run = since().run
    run.stderr.fnmatch_lines(["*HEAD cannot be collected, since it tried to change *note*"])
    assert run.ret == pytest.ExitCode.USAGE_ERROR and (top / "note").read_text() == "today"


def test_environments_and_large_folders_are_not_copied(top, since):
    size = "10 * sum(map(os.path.exists, ['small/a', 'large', 'env', 'small/env']))"
    files = {"tests/test_a.py": TEST.format("import os", size), ".gitignore": "small\nlarge\nenv"}
    commit(top, files)
    write(top, dict.fromkeys(["small/a", "large/a", "env/pyvenv.cfg", "small/env/pyvenv.cfg"], ""))
    os.truncate(top / "large/a", 3 * 2**30)
    audited = since()
    assert counts(audited) == {"tests/test_a.py::test_it": (10, 40)}
    audited.run.stdout.fnmatch_lines(["*too large to copy: large"])
