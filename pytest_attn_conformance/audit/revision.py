"""The counts of another git revision, collected in this environment from a temporary copy."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from ..errors import SetupError
from . import baseline
from .options import ONLY_COUNT

# The copy's packages come before the installed ones, but must not hide the standard library.
_START = """
import json, sys, sysconfig
place = sys.path.index(sysconfig.get_path("stdlib")) + 2
sys.path[place:place] = json.loads(sys.argv.pop(1))
import pytest
sys.exit(pytest.main())
"""
_TAKE_A_PATH = ("-c", "--config-file", "--confcutdir", "--ignore")
_CACHES = ("__pycache__", ".pytest_cache")


class Counts(NamedTuple):
    entries: dict[str, baseline.Entry]
    failed: Sequence[str] = ()
    """The ids of what did not collect."""
    borrowed: Sequence[str] = ()
    """The files that it imported from the work tree, and not from the revision."""


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str
    top: Path

    @classmethod
    def find(cls, name: str, root: Path) -> "Revision":
        if not name:
            raise SetupError("--attn-audit-since needs a git revision, such as origin/main")
        top = Path(_git(root, "rev-parse", "--show-toplevel").strip()).resolve()
        try:
            commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except SetupError:
            raise SetupError(
                f"--attn-audit-since: git knows no revision {name!r}. A shallow clone has to "
                "fetch it first, as in: git fetch --depth=1 origin main:refs/remotes/origin/main"
            ) from None
        return cls(name, commit.strip(), top)

    def collect(self, config: pytest.Config) -> Counts:
        """It gets this run's arguments."""
        with tempfile.TemporaryDirectory(prefix="attn-audit-") as scratch:
            folder = Path(scratch).resolve()
            copy, counts = folder / self.top.name, folder / "counts"
            self._copy(copy, folder / "index")
            start = self._moved(config.invocation_params.dir, copy)
            start.mkdir(parents=True, exist_ok=True)
            if (arguments := self._arguments(config, copy)) is None:
                return Counts({})
            roots = [str(self._moved(root, copy)) for root in self._import_roots()]
            given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
            path = os.pathsep.join(str(self._moved(Path(entry), copy)) for entry in given)
            done = subprocess.run(
                [
                    *(sys.executable, "-B", "-P", "-c", _START, json.dumps(roots), *arguments),
                    "--maxfail=0",
                    f"--rootdir={self._moved(config.rootpath, copy)}",
                    f"--override-ini=cache_dir={folder / 'cache'}",
                ],
                cwd=start,
                env={**os.environ, "PYTHONPATH": path, ONLY_COUNT: str(counts)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            found = json.loads(counts.read_text()) if counts.exists() else None
        entries = baseline.loads(found["baseline"], self.name) if found else {}
        if not found or (found["failed"] and not entries):
            ending = "\n".join(done.stdout.strip().splitlines()[-20:])
            raise SetupError(f"{self.name} cannot be collected in this environment:\n{ending}")
        own = _git(self.top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        borrowed = [name for name in own.split("\0") if str(self.top / name) in found["files"]]
        return Counts(entries, found["failed"], borrowed)

    def _copy(self, copy: Path, index: Path) -> None:
        """What git does not hold, such as built extensions and submodules, is today's."""
        copy.mkdir()
        own = {"GIT_INDEX_FILE": str(index)}
        _git(self.top, "read-tree", "--no-sparse-checkout", self.commit, env=own)
        _git(self.top, "checkout-index", "--all", f"--prefix={copy}/", env=own)
        ignored = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        staged = _git(self.top, "ls-files", "-z", "--stage", env=own).split("\0")
        submodules = [line.partition("\t")[2] for line in staged if line.startswith("160000")]
        for name in submodules:
            (copy / name).rmdir()
        for name in filter(None, [*submodules, *_git(self.top, *ignored).split("\0")]):
            link = copy / name
            if link.parent.is_dir() and not os.path.lexists(link) and link.name not in _CACHES:
                link.symlink_to(self.top / name)

    def _moved(self, path: Path, copy: Path) -> Path:
        path = path.resolve()
        return copy / path.relative_to(self.top) if path.is_relative_to(self.top) else path

    def _arguments(self, config: pytest.Config, copy: Path) -> list[str] | None:
        """With each path in the copy. None if the revision has none of the tests that are named."""
        here, given = config.invocation_params.dir, list(map(str, config.invocation_params.args))
        typed = set() if config.getoption("pyargs") else set(config.args) & set(given)
        arguments, tests = [], []
        for previous, argument in zip(["", *given], given, strict=False):
            flag, equals, value = argument.rpartition("=")
            if argument in typed and previous not in _TAKE_A_PATH:
                tests += self._named_then((here / argument.partition("::")[0]).resolve(), copy)
            elif os.path.isabs(value) or (flag or previous) in _TAKE_A_PATH:
                arguments.append(f"{flag}{equals}{self._moved(here / value, copy)}")
            elif argument != "--":
                arguments.append(argument)
        return [*arguments, *map(str, tests)] if tests or not typed else None

    def _named_then(self, path: Path, copy: Path) -> list[Path]:
        """The path in the copy, or else the files that have since been moved to it."""
        if (then := self._moved(path, copy)).exists():
            return [then]
        renames = ("diff", "-z", "--name-status", "--find-renames", "--diff-filter=R", self.commit)
        names = _git(self.top, *renames, "--").split("\0")
        moves = zip(names[1::3], names[2::3], strict=True)
        moved = [copy / old for old, new in moves if (self.top / new).is_relative_to(path)]
        return [old for old in moved if old.suffix == ".py"]

    def _import_roots(self) -> list[Path]:
        """Where this run imported the repository's own code from, as an editable install does."""
        roots: dict[Path, None] = {}
        for name, path in _imported():
            depth = name.count(".") + (path.stem == "__init__")
            if depth < len(path.parents) and path.parents[depth].is_relative_to(self.top):
                roots[path.parents[depth]] = None
        return list(roots)


def _imported() -> Iterator[tuple[str, Path]]:
    """The modules other than this plugin and the installed ones, with their files."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is type(sys) else None
        if file and "site-packages" not in file and name.split(".")[0] != __name__.split(".")[0]:
            yield name, Path(os.path.realpath(file))


def write_counts(
    path: Path, entries: Mapping[str, baseline.Entry], failed: Collection[str]
) -> None:
    """What the process that collects the revision hands back."""
    files = {str(file): name for name, file in _imported()}
    found = {"baseline": baseline.dumps(entries), "failed": sorted(failed), "files": files}
    path.write_text(json.dumps(found))


def _git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env={**os.environ, **(env or {})}, capture_output=True
        )
    except OSError as error:
        raise SetupError(f"--attn-audit-since cannot run git: {error.strerror}") from None
    if done.returncode:
        raise SetupError(f"--attn-audit-since: git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
