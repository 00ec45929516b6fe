"""The files that a run writes: reports, scripts, and the update of the known failures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..core.known import failures_file
from ..core.known.entry import KnownFailure
from ..core.record import CaseResult, Run
from ..core.settings import Settings
from ..errors import SetupError
from ..files import require_writable, write_atomically
from ..report.files import ReportFile


@dataclass(frozen=True)
class Finished:
    """A case's result, with what it leaves in the files."""

    result: CaseResult
    entries: list[KnownFailure] | None = None
    """What an update is to list for it."""
    script: Sequence[str] | None = None
    """The file name and the text of its standalone script."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Finished":
        entries = data["entries"] and [KnownFailure(**entry) for entry in data["entries"]]
        return cls(CaseResult.from_json(data["result"]), entries, data["script"])


class Outputs:
    """It refuses before the run what it could not write after it."""

    def __init__(self, settings: Settings, kept: Iterable[Path] = ()) -> None:
        """No report may overwrite a file in `kept`."""
        self._settings = settings
        self._reports = list(map(ReportFile, settings.report))
        self._listed: dict[tuple[str, str], Sequence[KnownFailure]] = {}
        self._retired: set[tuple[str, str]] = set()
        self._finishing = False
        self.notes: list[str] = []
        self.written = True
        self.interrupted = False

        inputs = [path.resolve() for path in (settings.known_failures, *kept) if path]
        for path in settings.report:
            if path.resolve() in inputs:
                raise SetupError(f"--attn-report would overwrite {path}, a file that you keep")
        if settings.repro:
            if settings.repro.is_file():
                raise SetupError(f"--attn-repro takes a folder, and {settings.repro} is a file")
            require_writable(settings.repro / "script.py")
        if settings.known_failures_update:
            if settings.known_failures is None:
                raise SetupError("--attn-known-failures-update needs --attn-known-failures=PATH")
            if settings.input:
                raise SetupError(
                    "--attn-known-failures-update needs every input: drop --attn-input"
                )
            if not find_spec("tomlkit"):
                raise SetupError("--attn-known-failures-update needs the package tomlkit")
            require_writable(settings.known_failures)

    def begin(self) -> None:
        """Whatever ends the run from here on, its reports say that it did."""
        unfinished = Run(self._settings.level, self._settings.seed, False, [])
        for report in self._reports:
            with self._writing(report.path):
                report.begin(unfinished)

    def retire(self, suite: str, ids: Iterable[str]) -> None:
        self._retired.update((suite, id) for id in ids)

    def add(self, finished: Finished) -> None:
        """A plugin may run a test again, and the last run counts."""
        test = finished.result.suite, finished.result.case
        self._listed.pop(test, None)
        if finished.entries is not None:
            self._listed[test] = finished.entries
        if finished.script and self._settings.repro:
            name, text = finished.script
            with self._writing(path := self._settings.repro / name):
                write_atomically(path, text)
                self.notes.append(f"script: {path}")

    def finish(self, run: Run, dry: bool = False) -> None:
        """A run that was never to hold a case leaves the last report as it found it."""
        self._finishing, ran = True, any(suite.cases for suite in run.suites)
        if self._settings.known_failures_update and ran and (path := self._settings.known_failures):
            # A job that runs part of a suite is no place to tidy it.
            whole = {suite.info.label for suite in run.suites if suite.whole}
            gone = sorted(test for test in self._retired - self._listed.keys() if test[0] in whole)
            listed = dict.fromkeys(gone, ()) | dict(sorted(self._listed.items()))
            with self._writing(path):
                added, dropped = failures_file.update(path, listed)
                self.notes.append(f"known failures: {added} added and {dropped} dropped in {path}")
                self.notes += [f"  dropped, since no plan holds it: {id}" for _, id in gone]
        for report in self._reports:
            with self._writing(report.path):
                if report.is_earlier and not (ran or run.audit) and (run.complete or dry):
                    report.put_back()
                    self.notes.append(f"no case ran, so {report.path} is left from an earlier run")
                else:
                    report.write(run)
                    self.notes.append(f"report: {report.path}")

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        """One file that cannot be written must not cost the others, or the summary."""
        try:
            yield
        except (OSError, SetupError, KeyboardInterrupt) as error:
            why = getattr(error, "strerror", None) or str(error) or "interrupted"
            self.notes.append(f"ERROR: cannot write {path}: {why}")
            self.written = False
            if isinstance(error, KeyboardInterrupt):
                if not self._finishing:
                    raise  # Cases are still running, and have to stop.
                self.interrupted = True
