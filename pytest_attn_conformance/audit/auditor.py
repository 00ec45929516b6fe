"""The plugin object of an audit: it collects, judges and reports, and runs no test."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from ..errors import SetupError
from ..files import read_text, require_writable, write_atomically
from . import baseline, summary
from .gate import compare, read_budgets
from .history import read_history
from .junit import read_times, times_by_function
from .reading import Function, read_functions
from .render import text
from .scope import find_scope

RESULT_VERSION = 1


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None


class Auditor:
    """Create it in `pytest_configure`. `result` is ready for JSON once collection has finished."""

    def __init__(self, config: pytest.Config) -> None:
        self.result: dict[str, Any] | None = None
        self._config = config
        self._update = config.getoption("attn_audit_update")
        self._items: list[pytest.Item] | None = None
        self._collectors: dict[str, set[str]] = defaultdict(set)
        # xdist's controller does not collect, and it reads these after this runs.
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
        with _usage_errors():
            self._budgets = read_budgets(self._ini)
            self._path = self._baseline_path()
            self._old = self._read_baseline()
            junit = config.getoption("attn_audit_junit")
            self._times = None if junit is None else read_times(self._given_path(junit))

    def _ini(self, name: str) -> Any:
        try:
            return self._config.getini(name)
        except TypeError:
            raise SetupError(f"{name} must be a string; put its value in quotes") from None

    def _given_path(self, argument: str) -> Path:
        return self._config.invocation_params.dir / Path(argument).expanduser()

    def _baseline_path(self) -> Path | None:
        if (argument := self._config.getoption("attn_audit_baseline")) is not None:
            if not argument:
                raise SetupError("--attn-audit-baseline needs a path")
            return self._given_path(argument)
        if setting := self._ini("attn_audit_baseline"):
            return self._config.rootpath / setting
        if self._update:
            raise SetupError("--attn-audit-update needs a file: add --attn-audit-baseline=PATH")
        return None

    def _read_baseline(self) -> dict[str, baseline.Entry]:
        if self._path is None:
            return {}
        if self._update:
            require_writable(self._path)
        if self._path.exists():
            return baseline.loads(read_text(self._path), str(self._path))
        if not self._update:
            raise SetupError(f"no baseline at {self._path}; create it with --attn-audit-update")
        return {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collectors[report.outcome].add(report.nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        # Counts are taken before anything deselects, shards or shuffles.
        collected = list(items)
        yield
        self._items = collected

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._items is not None:
            with _usage_errors():
                self.result = self._audit(self._items, session.items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if (errors := session.testsfailed) and not session.config.getoption(
            "continue_on_collection_errors"
        ):
            raise session.Interrupted(f"{errors} error{'s' * (errors > 1)} during collection")
        return True

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.result is not None:
            terminalreporter.section("test-count audit")
            for line in text(self.result, everything=self._config.getoption("verbose") > 0):
                terminalreporter.line(line, red=line.startswith(("FAILED", "Gate failed")))

    def _audit(
        self, items: Sequence[pytest.Item], selected: Sequence[pytest.Item]
    ) -> dict[str, Any]:
        functions = read_functions(items)
        chosen = set(map(id, selected)) if len(selected) < len(items) else None
        records, entries = [], {}
        for function in functions:
            structure = summary.structure_of(function)
            if self._path is not None:
                entries[function.key] = summary.entry(function, structure)
            if function.source != "plain" and (
                chosen is None or not chosen.isdisjoint(map(id, function.items))
            ):
                records.append(summary.record(function, structure))
        records.sort(key=lambda record: (-record["count"], record["name"]))
        return {
            "version": RESULT_VERSION,
            "tests": len(items),
            "test_functions": len(functions),
            "deselected": max(0, len(items) - len(selected)),
            "tests_if_grouped": len(items)
            - sum(r["count"] - r["pairs"] for r in records if r["replacement"]),
            "functions": records,
            "timing": self._add_times(functions, records),
            "gate": self._judge(self._path, entries) if self._path else None,
            "history": read_history(self._path) if self._path else [],
        }

    def _add_times(
        self, functions: Sequence[Function], records: Sequence[dict[str, Any]]
    ) -> dict[str, Any] | None:
        if self._times is None:
            return None
        times = times_by_function(self._times, functions)
        for record in records:
            if spent := times.get(record["name"]):
                record["seconds"] = sum(spent)
                if record["replacement"]:
                    record["seconds_saved"] = sum(spent) * max(0, 1 - record["pairs"] / len(spent))
        return {
            "cases": len(self._times),
            "matched": sum(map(len, times.values())),
            "seconds": sum(map(sum, times.values())),
            "seconds_saved": sum(record["seconds_saved"] or 0 for record in records),
        }

    def _judge(self, path: Path, entries: dict[str, baseline.Entry]) -> dict[str, Any]:
        passed, skipped, failed = (self._collectors[o] for o in ("passed", "skipped", "failed"))
        scope = find_scope(self._config, self._old, passed, skipped, failed)
        comparison = compare(self._old, entries, scope, self._budgets)
        if self._update and entries and not failed:
            status = "updated"
            try:
                write_atomically(path, baseline.dumps(comparison.entries))
            except OSError as error:
                raise SetupError(f"cannot write {path}: {error.strerror}") from None
        elif comparison.failures and not self._update:
            status = "failed"
        else:
            status = "passed" if entries and not failed else "incomplete"
        root = self._config.rootpath
        return {
            "status": status,
            "baseline": (path.relative_to(root) if path.is_relative_to(root) else path).as_posix(),
            "old": baseline.total(self._old),
            "new": baseline.total(comparison.entries),
            "partial": list(scope.partial),
            "kept": comparison.kept,
            "renamed": comparison.renamed,
            "failures": comparison.failures if status == "failed" else [],
        }
