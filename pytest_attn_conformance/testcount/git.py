"""Runs git."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ..errors import SetupError


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env={**os.environ, **(env or {})}, capture_output=True
        )
    except OSError as error:
        raise SetupError(f"the audit cannot run git: {error.strerror}") from None
    if done.returncode:
        raise SetupError(f"git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def ls_files(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> list[str]:
    return git(folder, "ls-files", "-z", *arguments, env=env).split("\0")[:-1]


def top_of(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
