"""What a collection saw, and so which missing tests are known to be gone."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import pytest

_SUITES = "attn-conformance/"
_NARROWING = {
    "keyword": "-k",
    "lf": "--last-failed",
    "attn_only": "--attn-only",
    "attn_group": "--attn-group",
}


@dataclass(frozen=True)
class Scope:
    """`partial` lists why nothing may shrink. The two sets hold the file parts of node ids."""

    partial: tuple[str, ...]
    whole_files: frozenset[str]
    deleted_files: frozenset[str]

    def saw_all_of(self, key: str) -> bool:
        return file_of(key) in self.whole_files or file_of(key) in self.deleted_files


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

    files = {file_of(key) for key in known if not key.startswith(_SUITES)}
    cut = {path_of(argument) for argument in config.args if "::" in argument}
    asked = {path_of(argument) for argument in config.args if "::" not in argument}
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        asked = {root}
    unasked = (f for f in files if f not in passed and asked.isdisjoint(_lineage(root / f)))
    if cut or any(unasked):
        partial.append("a path")

    whole = {file for file in passed if "::" not in file and root / file not in cut}
    whole -= {file_of(node) for node in (*skipped, *failed)}
    if config.getoption("lf", None):
        whole.clear()
    deleted = {file for file in files if file not in passed and not (root / file).exists()}
    return Scope(tuple(partial), frozenset(whole), frozenset(deleted))


def _lineage(path: Path) -> list[Path]:
    return [path, *path.parents]
