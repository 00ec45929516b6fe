"""The plugin object of an audit: it collects, judges and reports, and runs no test."""

import os
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from ..errors import SetupError
from ..files import read_text, require_writable, write_atomically
from ..report.audit import text
from ..report.audit_wording import saving
from . import baseline, gate, options, summary
from .history import read_history
from .junit import read_times, times_by_function
from .naming import Naming
from .reading import Function, read_functions
from .revision import Counts, Revision, write_counts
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
        self._lower = config.getoption("attn_audit_lower")
        self.only_counts = os.environ.pop(options.ONLY_COUNT, None)
        self._items: list[pytest.Item] | None = None
        self._collectors: dict[str, set[str]] = defaultdict(set)
        self._files: dict[str, set[Path]] = defaultdict(set)
        # xdist's controller does not collect, and it reads these after this runs.
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
        with _usage_errors():
            if self.only_counts:
                return
            self._budgets = gate.read_budgets(self._ini)
            self._since = self._revision()
            self._path = None if self._since else self._baseline_path()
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

    def _revision(self) -> Revision | None:
        config = self._config
        if self._update and self._lower:
            raise SetupError("--attn-audit-update may raise the baseline; drop it to only lower it")
        if (name := config.getoption("attn_audit_since")) is None:
            return None
        if self._update or self._lower or config.getoption("attn_audit_baseline") is not None:
            raise SetupError("--attn-audit-since takes the place of a baseline; give only one")
        return Revision.find(name, config.rootpath)

    def _baseline_path(self) -> Path | None:
        if (argument := self._config.getoption("attn_audit_baseline")) is not None:
            if not argument:
                raise SetupError("--attn-audit-baseline needs a path")
            return self._given_path(argument)
        if setting := self._ini("attn_audit_baseline"):
            return self._config.rootpath / setting
        if self._update or self._lower:
            flag = "--attn-audit-update" if self._update else "--attn-audit-lower"
            raise SetupError(f"{flag} needs a file: add --attn-audit-baseline=PATH")
        return None

    def _read_baseline(self) -> dict[str, baseline.Entry]:
        if self._path is None:
            return {}
        if self._update or self._lower:
            require_writable(self._path)
        if self._path.exists():
            return baseline.loads(read_text(self._path), str(self._path))
        if not self._update:
            raise SetupError(f"no baseline at {self._path}; create it with --attn-audit-update")
        return {}

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._files[collector.nodeid].add(collector.path)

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
        if self._items is not None and self.only_counts:
            functions = read_functions(self._items)
            entries = {f.key: summary.entry(f, summary.structure_of(f)) for f in functions}
            write_counts(Path(self.only_counts), entries, self._collectors["failed"])
        elif self._items is not None:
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
        gated = bool(self._path or self._since) or self._budgets.cap is not None
        for function in functions:
            structure = summary.structure_of(function)
            if gated:
                entries[function.key] = summary.entry(function, structure)
            single = function.source in ("torch", "generated") and len(function.items) == 1
            if not (single or function.source == "plain") and (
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
            "tests_if_thinned": len(items) - sum(map(saving, records)),
            "functions": records,
            "timing": self._add_times(functions, records),
            "gate": self._judge(functions, entries) if gated else None,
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
                if saving(record):
                    share = max(0, 1 - record["thinned"] / len(spent))
                    record["seconds_saved"] = sum(spent) * share
        return {
            "cases": len(self._times),
            "matched": sum(map(len, times.values())),
            "seconds": sum(map(sum, times.values())),
            "seconds_saved": sum(record["seconds_saved"] or 0 for record in records),
        }

    def _earlier(
        self,
        functions: Sequence[Function],
        entries: dict[str, baseline.Entry],
        naming: Naming | None,
    ) -> Counts:
        """What to compare with. A file that did not collect there has no growth to report."""
        if self._since:
            then = self._since.collect(self._config)
            unknown = tuple(f"{node}{end}" for node in then.failed for end in ("::", "/"))
            then.entries.update((k, entry) for k, entry in entries.items() if k.startswith(unknown))
            return then
        if not naming:
            return Counts(entries)
        made = {
            function.key: [item.nodeid.removeprefix(function.key) for item in function.items]
            for function in functions
            if function.source in ("torch", "generated", "unreadable")
        }
        return Counts(gate.folded(naming.ids(self._old), entries, made))

    def _judge(
        self, functions: Sequence[Function], entries: dict[str, baseline.Entry]
    ) -> dict[str, Any]:
        passed, skipped, failed = (self._collectors[o] for o in ("passed", "skipped", "failed"))
        root, path = self._config.rootpath, self._path
        naming = Naming.find(self._config, path, self._files, self._old, entries) if path else None
        old, uncollected, borrowed, left_out = self._earlier(functions, entries, naming)
        scope = find_scope(self._config, old, passed, skipped, failed)
        comparison = gate.compare(old, entries, scope, self._budgets)
        failures = gate.over_the_cap(old, entries, self._budgets.cap)
        capped = {failure["name"] for failure in failures}
        failures += [f for f in comparison.failures if not (self._update or f["name"] in capped)]
        after = comparison.entries
        status = "passed" if entries and not failed else "incomplete"
        if failures or uncollected or borrowed:
            status = "failed"
        if status == "passed" and path and naming and (self._update or self._lower):
            status = "updated" if self._update else "lowered"
            after = after if self._update else gate.lowered(old, comparison)
            try:
                write_atomically(path, baseline.dumps(naming.keys(after)))
            except OSError as error:
                raise SetupError(f"cannot write {path}: {error.strerror}") from None
        path = path.relative_to(root) if path and path.is_relative_to(root) else path
        return {
            "status": status,
            "baseline": path.as_posix() if path else None,
            "since": self._since.name if self._since else None,
            "old": baseline.total(old),
            "new": baseline.total(after),
            "partial": list(scope.partial),
            "kept": comparison.kept,
            "uncollected": list(uncollected),
            "borrowed": list(borrowed),
            "left_out": list(left_out),
            "renamed": comparison.renamed,
            "changes": gate.changes(old, comparison),
            "failures": failures,
        }
