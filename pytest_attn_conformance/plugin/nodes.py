"""A suite as a test module in the host's tree: a function for each group, parametrized by case."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from ..planning.axes import Case
from ..registry import ID_PREFIX

if TYPE_CHECKING:
    from .subject import Subject


class Suites(pytest.Collector):
    """Holds the suites' place behind the host's own tests. `SuiteHooks` gives it its modules."""

    def collect(self) -> list[pytest.Collector]:
        return []


class SuiteModule(pytest.Module):
    """A module with no file. pytest's own code makes its items, so fixtures and hooks see them."""

    subject: "Subject"

    @classmethod
    def of(cls, folder: pytest.Collector, subject: "Subject") -> "SuiteModule":
        label = subject.runner.suite.label
        # `--lf` skips a module unless the last failures' ids lie under its path.
        root = folder.config.rootpath
        module = cls.from_parent(folder, name=label, nodeid=ID_PREFIX + label, path=root)
        module.subject = subject
        return module

    def _getobj(self) -> ModuleType:
        module = ModuleType(__name__)
        module.__file__ = __file__
        cases = self.subject.runner.suite.plan.cases
        for group in dict.fromkeys(case.group for case in cases):
            setattr(module, group, _test(group, [case for case in cases if case.group == group]))
        return module

    def funcnamefilter(self, name: str) -> bool:
        return True

    def collect(self) -> Iterator[pytest.Item]:
        assert self.parent
        # The items' path chooses the conftest files whose hooks apply. Hooks expect a file there.
        conftest = self.parent.path / "conftest.py"
        self.path = conftest if conftest.is_file() else self.parent.path
        items: Any = super().collect()
        # The plan puts its most revealing cases first, whatever their group.
        order = {case.id: n for n, case in enumerate(self.subject.runner.suite.plan.cases)}
        for item in sorted(items, key=lambda item: order[item.callspec.params["attn_case"].id]):
            parameters = dict(item.callspec.params)
            item.subject, item.case = self.subject, parameters.pop("attn_case")
            item.attn_axes = dict(item.case.values)
            item.fixture_parameters = {name: id(value) for name, value in parameters.items()}
            item.reportinfo = partial(_place, item)
            self.subject.runner.tests.append(item.name)
            yield item


def _test(group: str, cases: Sequence[Case]) -> Callable[..., None]:
    def test(request: pytest.FixtureRequest, attn_case: Case) -> None:
        __tracebackhide__ = True
        request.node.subject.run(request.node)

    test.__name__ = test.__qualname__ = group
    for mark in (
        pytest.mark.parametrize("attn_case", cases, ids=[case.name for case in cases]),
        pytest.mark.attn_conformance,
        getattr(pytest.mark, f"attn_{group}"),
        # A library's warning is no conformance failure, whatever the host makes of its own.
        pytest.mark.filterwarnings("default"),
    ):
        mark(test)
    return test


def _place(item: pytest.Item) -> tuple[Path, int, str]:
    """What reports show in place of this file and line."""
    suite = item.nodeid.partition("::")[0]
    return item.config.rootpath / suite, 0, item.nodeid.removeprefix(ID_PREFIX)
