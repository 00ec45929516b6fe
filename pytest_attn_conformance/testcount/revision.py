"""The counts of another git revision, collected in this environment from a temporary copy."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from ..errors import SetupError
from ..report.audit_wording import lacking
from . import baseline
from .git import git, top_of
from .options import ONLY_COUNT
from .packages import Sources, imported
from .snapshot import Snapshot

_LAUNCHER = Path(__file__).resolve().with_name("launcher.py")
_TAKE_A_PATH = ("-c", "--config-file", "--confcutdir", "--ignore")


class Counts(NamedTuple):
    entries: dict[str, baseline.Entry]
    failed: Sequence[str] = ()
    """The ids of what did not collect."""
    borrowed: Sequence[str] = ()
    """The files that it took from the work tree, and that differ from the revision's."""
    left_out: Sequence[str] = ()
    """What git ignores and was too large to copy."""


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str
    top: Path

    @classmethod
    def find(cls, name: str, root: Path) -> "Revision":
        if not name:
            raise SetupError("--attn-audit-since needs a git revision, such as origin/main")
        top = top_of(root)
        try:
            commit = git(top, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except SetupError:
            raise SetupError(
                f"--attn-audit-since: git knows no revision {name!r}. A shallow clone has to "
                "fetch it first, as in: git fetch --depth=1 origin main:refs/remotes/origin/main"
            ) from None
        return cls(name, commit.strip(), top)

    def collect(self, config: pytest.Config) -> Counts:
        """It gets this run's arguments."""
        with tempfile.TemporaryDirectory(prefix="attn-audit-") as scratch:
            try:
                return self._collect(config, Path(scratch).resolve())
            except OSError as error:
                raise SetupError(f"{self.name} cannot be copied to {scratch}: {error}") from None

    def _collect(self, config: pytest.Config, folder: Path) -> Counts:
        counts, log, plan, site = (folder / name for name in ("counts", "log", "plan", "site"))
        copy = folder / "copy" / self.top.name
        snapshot = Snapshot.take(self.top, self.commit, copy, folder / "index")
        if (arguments := self._arguments(config, snapshot)) is None:
            return Counts({})
        start = snapshot.moved(config.invocation_params.dir)
        start.mkdir(parents=True, exist_ok=True)
        sources = Sources(snapshot)
        names, roots = sources.provide(imported(), site)
        roots += [p for p in map(snapshot.moved, map(Path, sys.path)) if p.is_relative_to(copy)]
        # A library may keep a cache in its environment, and that may lie in the work tree.
        exempt = [folder, *(p for p in [Path(sys.prefix).resolve()] if self.top in p.parents)]
        settings = {"names": names, "roots": roots, "site": site, "exempt": exempt}
        plan.write_text(json.dumps({**settings, "top": self.top, "log": log}, default=str))
        log.touch()
        done = subprocess.run(
            [
                *(sys.executable, "-B", "-P", str(_LAUNCHER), str(plan), *arguments),
                "--maxfail=0",
                f"--rootdir={snapshot.moved(config.rootpath)}",
                f"--override-ini=cache_dir={folder / 'cache'}",
            ],
            cwd=start,
            env={**_environment(snapshot), ONLY_COUNT: str(counts)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        touched = list(map(json.loads, log.read_text().splitlines()))
        if refused := [path for writes, path in touched if writes]:
            raise SetupError(
                f"{self.name} cannot be collected, since it tried to change {refused[0]} in the "
                "work tree. Name that path from the test's own file, or gate on a baseline"
            )
        left_out = [name.as_posix() for name in snapshot.left_out]
        found = json.loads(counts.read_text()) if counts.exists() else None
        entries = baseline.loads(found["baseline"], self.name) if found else {}
        if not found or (found["failed"] and not entries):
            lines = done.stdout.strip().splitlines()[-20:] + lacking(left_out)
            raise SetupError(
                f"{self.name} cannot be collected in this environment:\n" + "\n".join(lines)
            )
        read = {path for _, path in touched if _LAUNCHER.parents[1] not in Path(path).parents}
        borrowed = sources.borrowed(found["files"], read, site)
        return Counts(entries, found["failed"], borrowed, left_out)

    def _arguments(self, config: pytest.Config, snapshot: Snapshot) -> list[str] | None:
        """With each path in the copy. None if the revision has none of the tests that are named."""
        here, given = config.invocation_params.dir, list(map(str, config.invocation_params.args))
        typed = set() if config.getoption("pyargs") else set(config.args) & set(given)
        arguments, tests = [], []
        for previous, argument in zip(["", *given], given, strict=False):
            flag, equals, value = argument.rpartition("=")
            if argument in typed and previous not in _TAKE_A_PATH:
                tests += self._named_then((here / argument.partition("::")[0]).resolve(), snapshot)
            elif os.path.isabs(value) or (flag or previous) in _TAKE_A_PATH:
                arguments.append(f"{flag}{equals}{snapshot.moved(here / value)}")
            elif argument != "--":
                arguments.append(argument)
        return [*arguments, *map(str, tests)] if tests or not typed else None

    def _named_then(self, path: Path, snapshot: Snapshot) -> list[Path]:
        """The path in the copy, or else the files that have since been moved to it."""
        if (then := snapshot.moved(path)).exists():
            return [then]
        renames = ("diff", "-z", "--name-status", "--find-renames", "--diff-filter=R", self.commit)
        names = git(self.top, *renames, "--").split("\0")
        moves = zip(names[1::3], names[2::3], strict=True)
        moved = [snapshot.copy / old for old, new in moves if (self.top / new).is_relative_to(path)]
        return [old for old in moved if old.suffix == ".py"]


def _environment(snapshot: Snapshot) -> dict[str, str]:
    """Today's, with each path into the work tree leading to the copy."""
    inside = re.compile(re.escape(str(snapshot.top)) + r"""(/[^\s:;'"]*)?(?![^\s:;'"])""")
    moved = {
        name: inside.sub(lambda found: str(snapshot.moved(Path(found[0]))), value)
        for name, value in os.environ.items()
    }
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(str(snapshot.moved(Path(entry))) for entry in given)
    return {**moved, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}


def write_counts(
    path: Path, entries: Mapping[str, baseline.Entry], failed: Collection[str]
) -> None:
    """What the process that collects the revision hands back."""
    found = {"baseline": baseline.dumps(entries), "failed": sorted(failed), "files": imported()}
    path.write_text(json.dumps(found))
