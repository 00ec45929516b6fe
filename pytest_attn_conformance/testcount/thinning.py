"""`--attn-thin`: deselects all but a covering part of each parametrized function's cases."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from ..errors import SetupError
from .choice import choose, shuffled
from .ini import option
from .junit import dotted, read_skipped
from .keeping import holds, must_run
from .pairs import Table, Watcher
from .reading import Function, read_functions
from .substitutes import Substitutes
from .summary import structure_of

_SKIPPED = "attn-conformance/skipped"
_MARKS = {"skip", "skipif", "xfail"}


class Thinner:
    def __init__(self, config: pytest.Config, seed: int) -> None:
        self._config, self._seed = config, seed
        self._strength = _strength(str(option(config, "thin_strength") or 2))
        self._worker = hasattr(config, "workerinput")
        junit = config.getoption("attn_thin_junit")
        path = config.invocation_params.dir / Path(junit or "").expanduser()
        self._in_junit = set() if junit is None else read_skipped(path)
        self._cache = getattr(config, "cache", None)
        # A serial run learns as it goes, so its choice need not depend on the machine's cache.
        self._in_cache = set(getattr(config, "workerinput", {}).get(_SKIPPED, ()))
        self._ran: dict[str, bool] = {}
        self._substitutes: dict[str, Substitutes] = {}
        self._position = 0

    def pytest_report_header(self) -> str:
        return f"attn-conformance: thinning at strength {self._strength}, seed {self._seed}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_SKIPPED] = self._cache.get(_SKIPPED, []) if self._cache else []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        # Axes are read from all the cases, as the audit reads them. The choice is among those that
        # -k, -m and other plugins leave.
        functions = read_functions(items)
        yield
        selected = set(map(id, items))
        config = self._config
        named = {argument.partition("::")[2] for argument in config.args} - {""}
        again = self._cache and (config.getoption("lf") or config.getoption("failedfirst"))
        failed = self._cache.get("cache/lastfailed", {}) if again and self._cache else {}
        if config.getoption("stepwise", False):  # It has dropped all before the one that failed.
            failed = [*failed, *(item.nodeid for item in items[:1])]
        named.update(nodeid.partition("::")[2] for nodeid in failed)
        dropped = [item for each in functions for item in self._thin(each, selected, named)]
        if dropped:
            gone = set(map(id, dropped))
            items[:] = [item for item in items if id(item) not in gone]
            config.hook.pytest_deselected(items=dropped)

    def _thin(self, function: Function, selected: set[int], named: set[str]) -> list[pytest.Item]:
        """The function's cases that are left out."""
        if len(function.rows) < 3 or function.key.partition("::")[2] in named:
            return []
        structure = structure_of(function)
        if structure is None or structure.shape not in ("product", "partial"):
            return []
        if structure.distinct_rows < len(function.rows):
            return []  # Something that cannot be read tells its cases apart, such as a mark.
        table = Table.of(function, structure, "thinned", self._strength).among(selected)
        if not table.rows or len(table.rows[0]) <= self._strength:
            return []
        kept, skipping, doubted = self._sorted_out(table.items, must_run(function), named)
        if len(kept) == len(table.rows):
            return []
        order = shuffled(len(table.rows), function.key, self._seed)
        chosen = choose(table.rows, self._strength, order, kept, skipping | doubted)
        others = [index for index in order if index not in chosen]
        Watcher.of(self._config).watch(table, chosen)
        reserve = [index for index in others if index not in skipping]
        self._substitutes[table.key] = Substitutes(table.rows, self._strength, chosen, reserve)
        return [table.items[index] for index in others]

    def _sorted_out(
        self, items: Sequence[Any], marked: set[int], named: set[str]
    ) -> list[set[int]]:
        """Those that must run, those that a mark skips, and those that are likely to skip."""
        kept, skipping, doubted = set[int](), set[int](), set[int]()
        for index, item in enumerate(items):
            for mark in item.own_markers:
                if mark.name in _MARKS and holds(mark):
                    (doubted if mark.name == "xfail" else skipping).add(index)
            if id(item) in marked or (named and item.nodeid.partition("::")[2] in named):
                kept.add(index)
            in_junit = self._in_junit and dotted(item.nodeid) in self._in_junit
            if in_junit or item.nodeid in self._in_cache:
                doubted.add(index)
        return [kept, skipping, doubted]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A case whose set-up fails gets no substitute: they might all fail, and the run is red.
        if report.when == "setup" or report.skipped:  # A subtest has a report of its own.
            self._ran[report.nodeid] = not report.skipped

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        result = yield
        watcher = Watcher.of(self._config)
        table, index = watcher.places.get(item, (None, 0))
        if self._worker or table is None or table.key not in self._substitutes:
            return result
        # pytest's loop reads its list as it goes, so a case that is put there runs.
        substitutes, session = self._substitutes[table.key], item.session
        queued = len([other for other in substitutes.queue if other != index])
        substitutes.ended(index, self._ran.get(item.nodeid, True))
        if substitutes.queue:
            self._position = session.items.index(item, self._position) + 1
            following = [table.items[other] for other in substitutes.queue]
            session.items[self._position : self._position + queued] = following
            session.testscollected += len(following) - queued
            watcher.watch(table, substitutes.queue)
        return result

    def pytest_sessionfinish(self) -> None:
        if self._worker:
            return
        if self._cache and self._ran:
            skipped = {*self._cache.get(_SKIPPED, []), *self._ran}
            self._cache.set(_SKIPPED, sorted(name for name in skipped if not self._ran.get(name)))
        reporter: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter and (deselected := reporter.stats.get("deselected")):
            deselected[:] = [item for item in deselected if item.nodeid not in self._ran]


def _strength(text: str) -> int:
    if not (text.strip().isdecimal() and int(text) > 0):
        raise SetupError(f"--attn-thin-strength takes a positive whole number, not {text!r}")
    return int(text)
