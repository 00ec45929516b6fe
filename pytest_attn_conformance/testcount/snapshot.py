"""A copy of a git revision, in which no path leads back to the work tree."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import SetupError
from .git import git, ls_files

MAX_BYTES = 2 * 2**30
"""How much of what git does not hold is copied."""
_LEAST_BYTES = 2**16  # Many small files take as long to copy as a large one.
_UNUSED = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}


@dataclass
class Snapshot:
    """`then` and `now` hold the source files of the revision and of the work tree, from `top`."""

    top: Path
    copy: Path
    then: set[Path] = field(default_factory=set)
    now: set[Path] = field(default_factory=set)
    left_out: list[Path] = field(default_factory=list)

    @classmethod
    def take(cls, top: Path, commit: str, copy: Path, index: Path) -> "Snapshot":
        snapshot = cls(top, copy)
        ignored = snapshot._check_out(Path(), commit, index)
        snapshot._add_smallest(ignored)
        for name in snapshot.then:
            if target := snapshot._relinked(copy / name):
                (copy / name).unlink()
                (copy / name).symlink_to(target)
        return snapshot

    def moved(self, path: Path) -> Path:
        """Its place in the copy, unless it has none."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.top) or real.is_relative_to(self.copy):
            return real
        name = real.relative_to(self.top)
        if self._is_installed(name) or any(map(name.is_relative_to, self.left_out)):
            return real
        return self.copy / name

    def _is_installed(self, name: Path) -> bool:
        return any(_is_environment(self.top / folder) for folder in (name, *name.parents)[:-1])

    def _check_out(self, folder: Path, commit: str, index: Path) -> list[Path]:
        """A repository and its submodules. Gives what they ignore today, such as built files."""
        here, own = self.top / folder, {"GIT_INDEX_FILE": str(index)}
        (self.copy / folder).mkdir(parents=True, exist_ok=True)
        index.unlink(missing_ok=True)
        git(here, "read-tree", "--no-sparse-checkout", "--no-recurse-submodules", commit, env=own)
        git(here, "checkout-index", "--all", f"--prefix={self.copy / folder}/", env=own)
        others = ("--others", "--exclude-standard")
        present = set(ls_files(here, "--cached")).difference(ls_files(here, "--deleted"))
        self.now.update(folder / name for name in present)
        untracked = (folder / name for name in ls_files(here, *others))
        self.now.update(name for name in untracked if not self._is_installed(name))
        ignored = [folder / name for name in ls_files(here, *others, "--ignored", "--directory")]
        for line in ls_files(here, "--stage", env=own):
            fields, _, name = line.partition("\t")
            mode, pinned, _ = fields.split()
            if mode != "160000":
                self.then.add(folder / name)
            elif (here / name / ".git").exists():
                try:
                    ignored += self._check_out(folder / name, pinned, index)
                except SetupError as error:
                    hint = f"--attn-audit-since needs commit {pinned} of {folder / name}; fetch it"
                    raise SetupError(f"{hint}. {error}") from None
        return ignored

    def _add_smallest(self, ignored: Sequence[Path]) -> None:
        """A link would let the revision's code write into the work tree, so these are copied."""
        wanted = {
            name
            for name in ignored
            if os.path.realpath(self.copy / name.parent) == str(self.copy / name.parent)
            and (self.copy / name.parent).is_dir()
            and not os.path.lexists(self.copy / name)
            and not self._is_installed(name)
        }
        outermost = (name for name in wanted if wanted.isdisjoint(name.parents))
        room = MAX_BYTES
        for cost, name, files in sorted(map(self._measure, outermost)):
            if cost > room:
                self.left_out.append(name)
                continue
            room -= cost
            for file in files:
                source, target = self.top / file, self.copy / file
                if linked := self._relinked(source):
                    target.symlink_to(linked)
                elif source.is_dir():
                    target.mkdir()
                else:
                    shutil.copy2(source, target)

    def _measure(self, name: Path) -> tuple[int, Path, list[Path]]:
        cost, files = 0, []
        for file, size in self._walk(name, {self.copy}):
            files.append(file)
            if (cost := cost + max(size, _LEAST_BYTES)) > MAX_BYTES:
                break
        return cost, name, files

    def _walk(self, name: Path, above: set[Path]) -> Iterator[tuple[Path, int]]:
        """It follows a link that leaves the work tree, since a write there would show in it."""
        path = self.top / name
        if name.name in _UNUSED or not os.access(path, os.R_OK):
            return
        if self._relinked(path):
            yield name, 0
        elif path.is_file():
            yield name, path.stat().st_size
        elif path.is_dir() and path.resolve() not in above and not _is_environment(path):
            yield name, 0
            for child in os.listdir(path):
                yield from self._walk(name / child, above | {path.resolve()})

    def _relinked(self, path: Path) -> Path | None:
        """Where a link into the work tree has to lead instead."""
        if not path.is_symlink() or (real := Path(os.path.realpath(path))).is_relative_to(
            self.copy
        ):
            return None
        return self.copy / real.relative_to(self.top) if real.is_relative_to(self.top) else None


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))
