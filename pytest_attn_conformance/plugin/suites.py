"""Adds the requested suites to a pytest run. Registered only when one is requested."""

import faulthandler
import os
import re
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..core.known import failures_file
from ..core.settings import Settings
from ..errors import SetupError, unknown
from ..frameworks.jax import startup
from ..planning.axes import Case
from ..registry import DEFAULT_OPERATOR, ID_PREFIX, flags
from ..testcount.ini import option
from ..versions import NEWEST_JAX, untested_jax
from . import folder
from .nodes import SuiteModule, Suites
from .recorder import PAYLOAD
from .settings import timeout

if TYPE_CHECKING:
    from ..core.suite import Suite
    from .subject import Subject

_ID = re.compile(re.escape(ID_PREFIX) + r"([\w-]+)\[(.+?)\](?:::(.*))?")


class SuiteHooks:
    """xdist's controller collects nothing, so it imports no framework."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._worker = hasattr(config, "workerinput")
        self._ids = [arg for arg in config.args if arg.startswith(ID_PREFIX)]
        self._only = option(config, "only")
        self._specs = self._requested()
        self._subjects: list[Subject] = []
        self._folder = folder.find(config)
        self._collected: folder.Collected = {}
        self._timeout = timeout(config)
        self._known = failures_file.of_run(settings)
        # Capturing redirects the descriptor while a case runs.
        self._stderr = os.dup(sys.__stderr__.fileno()) if self._worker and sys.__stderr__ else None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def _requested(self) -> dict[tuple[str, str], str]:
        """Each SPEC by its suite's operator and name. Flags and ids replace the ini options."""

        def given(read: Any) -> list[tuple[str, str]]:
            return [(name, spec) for name, f in flags().items() for spec in read(f.option) or ()]

        asked = given(self._config.getoption)
        for text in self._ids:
            found = _ID.fullmatch(text)
            if not found or found[1] not in flags():
                raise SetupError(
                    f"{text!r} is no case id; they read {ID_PREFIX}attention[xla]::core[default]"
                )
            asked.append((found[1], found[2]))
        specs: dict[tuple[str, str], str] = {}
        for operator, spec in asked or given(self._config.getini):
            specs.setdefault((operator, self._name(spec.strip())), spec.strip())
        return specs

    def _name(self, spec: str) -> str:
        """A file is named from the root, so that ids do not depend on where pytest started."""
        source, _, attribute = spec.rpartition(":")
        path = Path(os.path.normpath(self._config.invocation_params.dir / source))
        if source.endswith(".py") and path.is_file() and path.is_relative_to(self._config.rootpath):
            return f"{path.relative_to(self._config.rootpath).as_posix()}:{attribute}"
        return spec

    def _subject(self, operator: str, name: str, spec: str, settings: Settings) -> "Subject":
        try:
            from ..library.runner import Runner
            from .subject import Subject
        except ModuleNotFoundError as error:  # As after an install for the audit alone.
            raise SetupError(f"a suite needs {error.name}: install without --no-deps") from None

        flag = f"{flags()[operator]}={spec}"
        folders = [self._config.invocation_params.dir, self._config.rootpath]
        try:
            runner = Runner.of(spec, operator, settings, folders, name)
            for test in self._named_in(ID_PREFIX + runner.suite.label):
                runner.include(_cases_in(test, runner.suite))
            runner.checker  # noqa: B018  (A missing device is an error of the set-up.)
        except SetupError as error:
            raise SetupError(f"{flag}: {error}") from None
        return Subject(runner, flag)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """pytest would look for a case's id on disk. --attn-only keeps typed paths."""
        config, args = self._config, self._config.args
        paths = [arg for arg in args if arg not in self._ids]
        if self._only:
            typed = config.args_source == pytest.Config.ArgsSource.ARGS
            paths = list(Counter(paths) - Counter(config.getini("addopts"))) if typed else []
        config.args = paths
        try:
            return (yield)
        finally:
            config.args = args

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """The suites come last, so that the host's modules can set JAX up before it starts."""
        report = yield
        try:
            if isinstance(collector, pytest.Session) and not self._subjects:
                startup.prepare()
                name = ID_PREFIX.rstrip("/")
                report.result.append(Suites.from_parent(collector, name=name, nodeid=name))
            elif isinstance(collector, pytest.Directory):
                self._collected.setdefault(collector.path, (collector, report))
            elif isinstance(collector, Suites):
                report.result.extend(self._modules(collector.session))
            elif isinstance(collector, SuiteModule) and report.skipped:
                why = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
                raise SetupError(f"a hook of yours keeps {collector.name} from running ({why})")
            elif isinstance(collector, SuiteModule) and report.passed:
                self._require_cases(collector)
        except SetupError as error:
            if not self._worker:
                raise pytest.UsageError(str(error)) from None
            # A worker's UsageError would reach the user as an internal error of xdist.
            return pytest.CollectReport(ID_PREFIX.rstrip("/"), "failed", str(error), [])
        return report

    def _modules(self, session: pytest.Session) -> list[SuiteModule]:
        parent = folder.node(session, self._folder, self._collected)
        settings = replace(self._settings, cache=self._cache_folder())
        subjects = [self._subject(*key, spec, settings) for key, spec in self._specs.items()]
        # A flag and an id may name one suite, since the function decides its operator.
        self._subjects = list({s.runner.suite.label: s for s in subjects}.values())
        modules = [SuiteModule.of(parent, subject) for subject in self._subjects]
        suites = [module.nodeid for module in modules]
        for text in self._ids:
            if (suite := text.partition("::")[0]) not in suites:
                raise unknown("suite", suite, suites)
        return modules

    def _cache_folder(self) -> Path | None:
        if option(self._config, "no_cache") or not hasattr(self._config, "cache"):
            return None
        try:
            return self._config.cache.mkdir("attn-conformance")
        except OSError:
            return None

    def _named_in(self, suite: str) -> list[str]:
        """What the pasted ids name in this suite: a case, a group, or with "" all of it."""
        parts = (text.partition("::") for text in self._ids)
        return [case for label, _, case in parts if label == suite]

    def _require_cases(self, module: SuiteModule) -> None:
        runner = module.subject.runner
        tests = list(dict.fromkeys([*(case.id for case in runner.suite.plan.cases), *runner.tests]))
        for name in filter(None, self._named_in(module.nodeid)):
            if not any(_selects(name, test) for test in tests):
                if "[" in name:
                    runner.suite.case(name)  # It says what is wrong with the id.
                raise unknown("case", name, tests)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        def wanted(item: Any) -> bool:
            if not _is_case(item):
                return True
            names = self._named_in(item.parent.nodeid) or [""]
            named = any(_selects(n, item.name) or _selects(n, item.case.id) for n in names)
            return named or ("" in names and item.case.group in self._settings.groups)

        if dropped := [item for item in items if not wanted(item)]:
            items[:] = filter(wanted, items)
            self._config.hook.pytest_deselected(items=dropped)

    def pytest_report_header(self) -> list[str]:
        names = ", ".join(dict.fromkeys(name for _, name in self._specs))
        lines = [f"{names}; level {self._settings.level}, seed {self._settings.seed}"]
        if version := untested_jax():
            lines.append(f"jax {version} is newer than {NEWEST_JAX}, the newest that is tested")
        return [f"attn-conformance: {line}" for line in lines]

    def pytest_report_collectionfinish(self) -> list[str]:
        return [subject.runner.info.header for subject in self._subjects]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Only ending the process stops compiled code, and only a worker can be replaced."""
        if not (_is_case(item) and self._stderr is not None and self._timeout):
            return (yield)
        faulthandler.dump_traceback_later(self._timeout, exit=True, file=self._stderr)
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
            setattr(report, PAYLOAD, item.subject.opening_payload(item))
        elif _is_case(item) and call.when == "call":
            setattr(report, PAYLOAD, vars(item).pop("payload", {}))
        return report

    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
        """In a run of many suites, one that is over gives its programs' memory back."""
        if _is_case(item) and _is_case(nextitem) and nextitem.subject is not item.subject:
            item.subject.runner.checker.executor.release()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        """Every later test would fail on a lost device. xdist replaces a worker that ends."""
        if any(subject.runner.checker.device.lost for subject in self._subjects):
            if self._worker:
                os._exit(1)
            self._session.shouldfail = "the device is lost; with -n 1, a new process would go on"

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        labels = [
            f"{operator}[{name}]"
            for named, name in self._specs
            for operator in flags()
            if named == operator
            or (named == DEFAULT_OPERATOR and name not in flags()[named].built_ins)
        ]
        others = dict.fromkeys(e.suite for e in self._known if not any(map(e.is_for, labels)))
        if others:
            terminalreporter.line(f"known failures for suites not in this run: {', '.join(others)}")

    def pytest_unconfigure(self) -> None:
        for subject in self._subjects:
            subject.runner.checker.executor.release()
        if self._stderr is not None:
            os.close(self._stderr)


def _is_case(item: object) -> bool:
    return hasattr(item, "attn_axes")


def _selects(name: str, test: str) -> bool:
    """A pasted id selects its test, or everything in its group."""
    return test == name or test.startswith(name + "[")


def _cases_in(test: str, suite: "Suite") -> Iterator[Case]:
    """The case that a pasted id spells, among the parameters that the host's fixtures add."""
    group, _, inside = test.removesuffix("]").partition("[")
    words = inside.split("-")
    spans = sorted(combinations(range(len(words) + 1), 2), key=lambda span: span[0] - span[1])
    for start, end in spans:
        with suppress(SetupError):
            yield suite.case(f"{group}[{'-'.join(words[start:end])}]")
            return
