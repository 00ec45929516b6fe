"""The package as a user gets it: built into a wheel, and run from an example host repository."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "host_repo"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    pytest.importorskip("build")
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("pytest_attn_conformance", "implementations", "tests"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "conftest.py"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True)
    (wheel,) = source.glob("dist/*.whl")
    zipfile.ZipFile(wheel).extractall(site)
    return site


def test_the_wheel_holds_one_package_with_every_module(installed):
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {
        "pytest_attn_conformance"
    }
    package = installed / "pytest_attn_conformance"
    ours = {p.relative_to(ROOT / package.name) for p in (ROOT / package.name).rglob("*.py")}
    ours |= {p.relative_to(ROOT) for p in (ROOT / "implementations").glob("*.py")}
    assert {path.relative_to(package) for path in package.rglob("*.py")} == ours


def test_the_example_repository_is_green_with_its_one_known_failure(
    installed, pytester, monkeypatch
):
    shutil.copytree(EXAMPLE, pytester.path, dirs_exist_ok=True)
    pytester.makeconftest(
        f"import pytest_attn_conformance as p\nassert p.__file__.startswith({str(installed)!r})"
    )
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    small = "not (paths or batched-many or long or block)"
    result = pytester.runpytest_subprocess("-p", "no:randomly", "-k", small)
    outcomes = result.parseoutcomes()
    assert result.ret == 0 and outcomes["xfailed"] == 1 and outcomes["passed"] > 20
    result.stdout.fnmatch_lines(["*evidence: simulated H100*", "*cudnn did the work*"])


def test_the_workflow_is_clean_under_actionlint():
    actionlint = shutil.which("actionlint") or pytest.skip("needs actionlint on the PATH")
    subprocess.run([actionlint, EXAMPLE / ".github/workflows/conformance.yml"], check=True)


def test_the_manual_shows_the_examples_workflow():
    workflow = EXAMPLE / ".github/workflows/conformance.yml"
    assert workflow.read_text() in (ROOT / "docs" / "ci.md").read_text()
