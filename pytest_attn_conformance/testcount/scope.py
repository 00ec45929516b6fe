"""What a collection saw, and so which missing tests are known to be gone."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import pytest

from ..errors import SetupError
from .git import ls_files

SUITES = "attn-conformance/"
_NARROWING = {
    "keyword": "-k",
    "lf": "--last-failed",
    "attn_only": "--attn-only",
    "attn_group": "--attn-group",
}


@dataclass(frozen=True)
class Scope:
    """`partial` lists why nothing may shrink. `seen` has the files collected whole, or deleted."""

    partial: tuple[str, ...]
    seen: frozenset[str]

    def saw_all_of(self, key: str) -> bool:
        return file_of(key) in self.seen


def file_of(key: str) -> str:
    return key.partition("::")[0]


def find_scope(
    config: pytest.Config,
    known: Iterable[str],
    passed: Collection[str],
    skipped: Collection[str],
    failed: Collection[str],
) -> Scope:
    """`known` holds the baseline's keys, and the rest the node ids of collectors by outcome."""
    root = config.rootpath
    partial = [flag for name, flag in _NARROWING.items() if config.getoption(name, None)]
    if config.getoption("attn_level", None) == "smoke":
        partial.append("--attn-level")
    if failed:
        partial.append("a collection error")

    def path_of(argument: str) -> Path:
        return Path(os.path.abspath(config.invocation_params.dir / file_of(argument)))

    files = {file_of(key) for key in known if not key.startswith(SUITES)}
    cut = {path_of(argument) for argument in config.args if "::" in argument}
    asked = {path_of(argument) for argument in config.args if "::" not in argument}
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        asked = {root}
    paths = {file: Path(os.path.normpath(root / file)) for file in files if file not in passed}
    unasked = {file for file, path in paths.items() if asked.isdisjoint(_lineage(path))}
    # What lies outside the root belongs to another configuration, and so to another run.
    foreign = {file for file in unasked if root not in paths[file].parents}
    if cut or unasked - foreign:
        partial.append("a path")

    whole = {file for file in passed if "::" not in file and root / file not in cut}
    whole -= {file_of(node) for node in (*skipped, *failed)}
    if config.getoption("lf", None):
        whole.clear()
    deleted = {file for file, path in paths.items() if file not in foreign and not path.exists()}
    absent = _not_checked_out(root) if deleted else set()
    deleted = {file for file in deleted if absent.isdisjoint(_lineage(paths[file]))}
    return Scope(tuple(partial), frozenset(whole | deleted))


def _not_checked_out(root: Path) -> set[Path]:
    """The files that a sparse checkout leaves out, and the submodules that are empty."""
    try:
        listed = [line.partition("\t") for line in ls_files(root, "-t", "--stage")]
    except SetupError:
        return set()
    return {
        root / name
        for fields, _, name in listed
        if fields[0] == "S" or (fields[2:8] == "160000" and not (root / name / ".git").exists())
    }


def _lineage(path: Path) -> list[Path]:
    return [path, *path.parents]
