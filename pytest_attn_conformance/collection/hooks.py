"""Adds the requested suites to a pytest run. Registered only when one is requested."""

import faulthandler
import os
import re
import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import SetupError, unknown
from ..known import failures_file
from ..registry import ID_PREFIX, REGISTRATIONS, Registration
from ..settings import Settings, option
from ..versions import NEWEST_JAX, untested_jax
from .recorder import PAYLOAD

if TYPE_CHECKING:
    from .items import Subject

_ID = re.compile(re.escape(ID_PREFIX) + r"(\w+)\[(.+?)\](?:::.*)?")


class SuiteHooks:
    """xdist's controller collects nothing, so it never imports jax."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._worker = hasattr(config, "workerinput")
        self._ids = [arg for arg in config.args if arg.startswith(ID_PREFIX)]
        self._only = option(config, "only")
        self._specs = self._requested()
        self._subjects: list[Subject] = []
        self._cache: Path | None = None
        self._known = self._read_known_failures()
        # Capturing redirects the descriptor while a case runs.
        self._stderr = os.dup(sys.__stderr__.fileno()) if self._worker and sys.__stderr__ else None

    def _requested(self) -> dict[tuple[str, str], tuple[Registration, str]]:
        """Each suite by its operator and name. Flags and pasted ids replace the ini options."""
        config = self._config
        asked = [(r, spec) for r in REGISTRATIONS for spec in config.getoption(r.option) or ()]
        by_name = {registration.name: registration for registration in REGISTRATIONS}
        for text in self._ids:
            found = _ID.fullmatch(text)
            if not found or found[1] not in by_name:
                raise SetupError(
                    f"{text!r} is no case id; they read {ID_PREFIX}attention[xla]::core[default]"
                )
            asked.append((by_name[found[1]], found[2]))
        asked = asked or [(r, spec) for r in REGISTRATIONS for spec in config.getini(r.option)]
        specs: dict[tuple[str, str], tuple[Registration, str]] = {}
        for registration, spec in asked:
            specs.setdefault(
                (registration.name, self._name(spec.strip())), (registration, spec.strip())
            )
        return specs

    def _name(self, spec: str) -> str:
        """A file is named from the root, so that ids do not depend on where pytest started."""
        source, _, attribute = spec.rpartition(":")
        path = Path(os.path.normpath(self._config.invocation_params.dir / source))
        if source.endswith(".py") and path.is_file() and path.is_relative_to(self._config.rootpath):
            return f"{path.relative_to(self._config.rootpath).as_posix()}:{attribute}"
        return spec

    def _read_known_failures(self) -> list[failures_file.Entry]:
        path = self._settings.known_failures
        if path is None or (
            self._config.getoption("attn_known_failures_update") and not path.exists()
        ):
            return []
        if not path.exists():
            raise SetupError(f"there is no file {path}; --attn-known-failures-update writes it")
        return failures_file.read(path)

    def _subject(self, registration: Registration, name: str, spec: str) -> "Subject":
        from . import loading, start
        from .items import Subject

        try:
            folders = [self._config.invocation_params.dir, self._config.rootpath]
            function = loading.load(registration, spec, folders)
            built = start.suite_for(registration, name, function, self._settings)
            checker = start.checker_for(built, self._settings, self._cache)
        except SetupError as error:
            raise SetupError(f"{registration.flag}={spec}: {error}") from None
        known = failures_file.for_suite(self._known, built.label, built.words)
        return Subject(registration, spec, folders, checker, known)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """pytest would look for a virtual id on disk."""
        args = self._config.args
        self._config.args = [] if self._only else [arg for arg in args if arg not in self._ids]
        try:
            return (yield)
        finally:
            self._config.args = args

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Implementations load no earlier than here: hosts give out GPUs in `pytest_collection`."""
        report = yield
        if isinstance(collector, pytest.Session) and not self._subjects:
            from .items import SuiteCollector

            self._cache = self._cache_folder()
            try:
                self._subjects = [
                    self._subject(r, name, spec) for (_, name), (r, spec) in self._specs.items()
                ]
                self._require_ids()
            except SetupError as error:
                if not self._worker:
                    raise pytest.UsageError(str(error)) from None
                # A worker's UsageError would reach the user as an internal error of xdist.
                return pytest.CollectReport(ID_PREFIX.rstrip("/"), "failed", str(error), [])
            report.result.extend(SuiteCollector.of(collector, s) for s in self._subjects)
        return report

    def _cache_folder(self) -> Path | None:
        if not self._settings.cache or not hasattr(self._config, "cache"):
            return None
        try:
            return self._config.cache.mkdir("attn-conformance")
        except OSError:
            return None

    def _require_ids(self) -> None:
        suites = {ID_PREFIX + s.checker.suite.label: s.checker.suite for s in self._subjects}
        for text in self._ids:
            label, _, case = text.partition("::")
            if label not in suites:
                raise unknown("suite", label, suites)
            planned = [case.id for case in suites[label].plan.cases]
            if case and not any(_selects(case, known) for known in planned):
                raise SetupError(
                    f"at level {self._settings.level}: {unknown('case', case, planned)}"
                )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        def wanted(item: Any) -> bool:
            if not _is_case(item):
                return True
            named = not self._ids or any(_selects(text, item.nodeid) for text in self._ids)
            return named and item.case.group in self._settings.groups

        if dropped := [item for item in items if not wanted(item)]:
            items[:] = filter(wanted, items)
            self._config.hook.pytest_deselected(items=dropped)

    def pytest_report_header(self) -> list[str]:
        names = ", ".join(f"{operator}[{name}]" for operator, name in self._specs)
        lines = [f"{names}; level {self._settings.level}, seed {self._settings.seed}"]
        if version := untested_jax():
            lines.append(f"jax {version} is newer than {NEWEST_JAX}, the newest that is tested")
        return [f"attn-conformance: {line}" for line in lines]

    def pytest_report_collectionfinish(self) -> list[str]:
        return [subject.info.header for subject in self._subjects]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Only ending the process stops compiled code, and only a worker can be replaced."""
        if not (_is_case(item) and self._stderr is not None and self._settings.timeout):
            return (yield)
        faulthandler.dump_traceback_later(self._settings.timeout, exit=True, file=self._stderr)
        try:
            return (yield)
        finally:
            faulthandler.cancel_dump_traceback_later()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: Any, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _is_case(item) and call.when == "setup":
            setattr(report, PAYLOAD, item.opening_payload())
        elif _is_case(item) and call.when == "call":
            setattr(report, PAYLOAD, vars(item).pop("payload", {}))
        return report

    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
        """In a run of many suites, one that is over gives its programs' memory back."""
        if _is_case(item) and _is_case(nextitem) and nextitem.subject is not item.subject:
            item.subject.checker.executor.release()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        labels = [f"{operator}[{name}]" for operator, name in self._specs]
        others = dict.fromkeys(e.suite for e in self._known if not any(map(e.is_for, labels)))
        if others:
            terminalreporter.line(f"known failures for suites not in this run: {', '.join(others)}")

    def pytest_unconfigure(self) -> None:
        for subject in self._subjects:
            subject.checker.executor.release()
        if self._cache:
            from ..executors.jax import cache

            cache.prune(self._cache)
        if self._stderr is not None:
            os.close(self._stderr)


def _is_case(item: object) -> bool:
    return hasattr(item, "attn_axes")


def _selects(text: str, nodeid: str) -> bool:
    """A pasted id selects its case, or everything in its suite or group."""
    return nodeid == text or nodeid.startswith((text + "::", text + "["))
