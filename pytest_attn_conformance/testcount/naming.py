"""Translates between a run's node ids and a baseline's keys.

Node ids start at pytest's root directory, which moves with the arguments when a folder has a
configuration of its own. A key must name the same file in every run.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from ..errors import SetupError
from .baseline import Entry
from .git import top_of
from .scope import SUITES, file_of


@dataclass(frozen=True)
class Naming:
    """`strays` are the collected files outside `root`, whose ids start at an argument instead."""

    root: Path
    strays: Mapping[str, Path]
    read_from: Path
    write_from: Path

    @classmethod
    def find(
        cls,
        config: pytest.Config,
        baseline: Path,
        files: Mapping[str, Collection[Path]],
        old: Collection[str],
        new: Collection[str],
    ) -> "Naming":
        """`files` has the paths of the collected files by id. `old` are keys, and `new` ids."""
        root, folder = config.rootpath, Path(os.path.abspath(baseline)).parent
        project, above = _project(root, folder, config.invocation_params.dir)
        strays = {
            name: path
            for name, (path, *others) in files.items()
            if not others and project in path.parents and root not in path.parents
            if not (root / name).is_file()
        }
        before = _by_file(old)
        now = {strays.get(file, root / file): tests for file, tests in _by_file(new).items()}
        seen = {path for paths in files.values() for path in paths}

        def confirmed(base: Path) -> int:
            """The entries that were collected, or whose file is there and was not."""
            count = 0
            for file, tests in before.items():
                unseen = (path := base / file) not in seen and os.path.isfile(path)
                count += len(tests if unseen else tests & now.get(path, set()))
            return count

        # The file does not say where its keys start, so that is where they lead to tests. A few
        # matches are too little to go deeper on, since a sibling folder may use the same names.
        deeper = [each for each in (root, *root.parents, folder) if project in each.parents]
        for base in (project, *deeper):
            if 2 * confirmed(base) > len(old):
                return cls(root, strays, base, project)
        base = max((project, *above), key=confirmed)
        return cls(root, strays, base, base)

    def ids(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """The baseline's entries under this run's ids. Those outside the root start with `..`."""
        names = {path: name for name, path in self.strays.items()}

        @cache
        def name(file: str) -> str:
            path = Path(os.path.normpath(self.read_from / file))
            if file.startswith(SUITES) or (file in self.strays and not path.is_file()):
                return file
            return names.get(path, _relative(path, self.root))

        return {_moved(key, name(file_of(key))): entry for key, entry in entries.items()}

    def keys(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        @cache
        def name(file: str) -> str:
            path = self.strays.get(file, self.root / file)
            return file if file.startswith(SUITES) else _relative(path, self.write_from)

        return {_moved(key, name(file_of(key))): entry for key, entry in entries.items()}


def _project(root: Path, folder: Path, here: Path) -> tuple[Path, list[Path]]:
    """Where new keys start, and the folders above it that belong to the same repository.

    That is the nearest folder that holds the root and the baseline, so every run agrees on it.
    """
    above = [root, *root.parents]
    common = next((each for each in above if folder.is_relative_to(each)), root)
    try:
        top = top_of(root)
    except SetupError:
        project = common if common == folder or common.is_relative_to(here) else root
    else:
        above = [each for each in above if each.resolve().is_relative_to(top)] or [root]
        project = common if common in above else above[-1]
    return project, above[above.index(project) + 1 :]


def _by_file(keys: Collection[str]) -> dict[str, set[str]]:
    tests = defaultdict(set)
    for key in keys:
        file, _, test = key.partition("::")
        tests[file].add(test)
    return tests


def _moved(key: str, file: str) -> str:
    return file + key.removeprefix(file_of(key))


def _relative(path: Path, base: Path) -> str:
    name = Path(os.path.relpath(path, base)).as_posix()
    return "" if name == "." else name
