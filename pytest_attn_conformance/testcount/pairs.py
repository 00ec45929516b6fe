"""How many pairs of values the cases that really ran do cover, in thinned and grouped functions.

Each case's values travel on its test reports, so this works wherever the cases ran.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pytest

from ..report.audit_wording import counted
from .choice import Missing, Row
from .options import PAIRS
from .reading import Function, read_functions
from .structure import Structure
from .summary import structure_of

_SHOWN = 10


class Heading(NamedTuple):
    key: str
    kind: str
    cases: int
    strength: int
    pairs: int


@dataclass
class Table:
    """A function's cases in the order of their ids, each as a number for each axis that varies."""

    key: str
    kind: str
    strength: int
    items: list[Any]
    rows: list[Row]

    @classmethod
    def of(cls, function: Function, structure: Structure, kind: str, strength: int) -> "Table":
        axes = sorted((a for a in structure.axes if a.size > 1), key=lambda a: sorted(a.names))
        rows = list(zip(*(axis.codes for axis in axes), strict=True)) or [(0,)] * len(function.rows)
        ids = [item.nodeid for item in function.items]
        order = sorted(range(len(ids)), key=ids.__getitem__)
        items = [function.items[index] for index in order]
        return cls(function.key, kind, strength, items, [rows[index] for index in order])

    def among(self, selected: set[int]) -> "Table":
        """Only the cases whose `id` is given."""
        at = [index for index, item in enumerate(self.items) if id(item) in selected]
        return replace(self, items=[self.items[i] for i in at], rows=[self.rows[i] for i in at])

    @cached_property
    def heading(self) -> Heading:
        pairs = len(Missing(self.rows, self.strength))
        return Heading(self.key, self.kind, len(self.rows), self.strength, pairs)


class Watcher:
    """Puts each watched case's heading and row on its reports."""

    def __init__(self) -> None:
        self.places: dict[pytest.Item, tuple[Table, int]] = {}

    @classmethod
    def of(cls, config: pytest.Config) -> "Watcher":
        if not config.pluginmanager.has_plugin("attn-pairs"):
            config.pluginmanager.register(cls(), "attn-pairs")
        watcher: Any = config.pluginmanager.get_plugin("attn-pairs")
        return watcher

    def watch(self, table: Table, indices: Iterable[int]) -> None:
        self.places.update((table.items[index], (table, index)) for index in indices)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if item in self.places and report.when != "teardown":
            table, index = self.places[item]
            setattr(report, PAIRS, (tuple(table.heading), table.rows[index]))
        return report


def watch_grouped(config: pytest.Config, items: Sequence[pytest.Item]) -> None:
    for function in read_functions(items):
        grouping = getattr(function.code, "attn_grouping", None)
        if grouping and (structure := structure_of(function)):
            table = Table.of(function, structure, "grouped", grouping.strength)
            Watcher.of(config).watch(table, range(len(table.rows)))


def summary(reports: Sequence[Any], everything: bool) -> list[str]:
    """A skipped case covers nothing, and neither does an expected failure."""
    ran: dict[Heading, dict[str, Row]] = defaultdict(dict)
    skipped = {report.nodeid for report in reports if report.skipped}  # Or one of its subtests.
    for report in reports:
        heading, row = getattr(report, PAIRS)
        cases = ran[Heading(*heading)]
        if report.when == "call" and report.nodeid not in skipped:
            cases[report.nodeid] = tuple(row)
    covered = {h: len(Missing([*c.values()], h.strength)) if c else 0 for h, c in ran.items()}

    lines = []
    for kind, strength in sorted({(heading.kind, heading.strength) for heading in ran}):
        own = [heading for heading in ran if (heading.kind, heading.strength) == (kind, strength)]

        def share(some: Sequence[Heading], strength: int = strength) -> str:
            noun = {1: "values", 2: "pairs", 3: "triples"}.get(strength, "combinations")
            cases = counted(sum(h.cases for h in some), "case")
            pairs = f"{sum(covered[h] for h in some):,} of {sum(h.pairs for h in some):,} {noun}"
            return f"{sum(len(ran[h]) for h in some):,} of {cases} ran, and cover {pairs}"

        lines.append(f"{counted(len(own), f'{kind} function')}: {share(own)}")
        short = sorted((covered[h] - h.pairs, h) for h in own if covered[h] < h.pairs)
        shown = short if everything else short[:_SHOWN]
        lines += [f"  {heading.key}: {share([heading])}" for _, heading in shown]
        if rest := len(short) - len(shown):
            lines.append(f"  ... and {counted(rest, 'more function')} with a gap; -v shows all")
    return lines
