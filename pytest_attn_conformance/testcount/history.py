"""Counts over time, from the commits that changed the baseline."""

import os
from pathlib import Path
from typing import Any

from ..errors import SetupError
from . import baseline
from .git import git

MAX_COMMITS = 40


def read_history(path: Path) -> list[dict[str, Any]]:
    """One point for each readable revision, oldest first. Outside a git checkout there are none."""
    try:
        log = _text(
            path.parent,
            *("log", f"-{MAX_COMMITS}", "--first-parent", "-m", "--follow", "--root", "--raw"),
            *("--no-abbrev", "--no-show-signature", "--no-color", "--format=%x00%H %cs %s"),
            *("--", path.name),
        )
    except SetupError:
        return []
    points = []
    for block in reversed(log.split("\0")[1:]):
        header, *lines = block.split("\n")
        commit, date, subject = header.split(" ", 2)
        for blob in [line.split()[3] for line in lines if line.startswith(":")][:1]:
            try:
                entries = baseline.loads(_text(path.parent, "cat-file", "blob", blob), path.name)
            except SetupError:  # The file was deleted or damaged in this commit.
                continue
            points.append(
                {
                    "commit": commit[:10],
                    "date": date,
                    "subject": subject.strip(),
                    "tests": baseline.total(entries),
                    "functions": len(entries),
                }
            )
    return points


def _text(folder: Path, *arguments: str) -> str:
    """What git prints, read as UTF-8 in any locale."""
    printed = git(folder, "--literal-pathspecs", *arguments)
    return os.fsencode(printed).decode("utf-8-sig", errors="replace")
