"""Counts over time, from the commits that changed the baseline."""

import subprocess
from pathlib import Path
from typing import Any

from ..errors import SetupError
from . import baseline

MAX_COMMITS = 40
_TIMEOUT_SECONDS = 30


def read_history(path: Path) -> list[dict[str, Any]]:
    """One point for each readable revision, oldest first. Outside a git checkout there are none."""
    log = _git(
        path.parent,
        *("log", f"-{MAX_COMMITS}", "--first-parent", "-m", "--follow", "--root", "--raw"),
        *("--no-abbrev", "--no-show-signature", "--no-color", "--format=%x00%H %cs %s"),
        *("--", path.name),
    )
    points = []
    for block in reversed(log.split("\0")[1:]):
        header, *lines = block.split("\n")
        commit, date, subject = header.split(" ", 2)
        for blob in [line.split()[3] for line in lines if line.startswith(":")][:1]:
            try:
                entries = baseline.loads(_git(path.parent, "cat-file", "blob", blob), path.name)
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


def _git(directory: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", *arguments],
            cwd=directory,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode("utf-8-sig", errors="replace")
