"""The folder that the cases count as lying in, so that its conftest files apply to them."""

import glob
import os
from pathlib import Path
from typing import Any

import pytest

from ..errors import SetupError
from ..testcount.ini import paths

Collected = dict[Path, tuple[pytest.Collector, pytest.CollectReport]]
"""The first node that pytest collected for each folder: a conftest's fixtures belong to that."""


def find(config: pytest.Config, flags: Any = None) -> Path:
    """It does not depend on the paths in the command, or a case would differ when run alone."""
    root = config.rootpath
    for given in paths(config, "folder", flags):
        folder = Path(os.path.normpath(given))
        if not (folder.is_dir() and folder.is_relative_to(root)):
            raise SetupError(f"--attn-folder takes a folder inside {root}, not {folder}")
        return folder
    for pattern in config.getini("testpaths") or ["tests", "test"]:
        for match in sorted(glob.glob(pattern, root_dir=root, recursive=True)):
            path = Path(os.path.normpath(root / match))
            for folder in (path, *path.parents):
                if root in folder.parents and (folder / "conftest.py").is_file():
                    return folder
    return root


def node(session: pytest.Session, folder: Path, collected: Collected) -> pytest.Collector:
    """The folder's node. Collecting one loads its conftest file, and imports no test."""
    is_root = folder == session.config.rootpath
    parent = session if is_root else node(session, folder.parent, collected)
    if folder not in collected:
        new = parent.ihook.pytest_collect_directory(path=folder, parent=parent)
        collected[folder] = new, new.ihook.pytest_make_collect_report(collector=new)
    directory, report = collected[folder]
    if not report.passed:
        why = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        lines = why.strip().splitlines()
        cause = next((line[1:].strip() for line in reversed(lines) if line[:2] == "E "), lines[0])
        raise SetupError(
            f"the cases use the fixtures of {folder}, which pytest cannot collect "
            f"({cause}). --attn-folder names another folder."
        )
    return directory
