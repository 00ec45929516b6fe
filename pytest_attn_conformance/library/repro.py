"""The standalone script of a failed case: its name, its heading, and where its function is."""

import inspect
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ..core.checker import Checker
from ..core.expected import expected_of
from ..core.record import CaseResult
from ..planning.axes import Case
from ..planning.patterns import parse
from ..registry import BUILT_INS
from . import loading
from .adapting import Adapter

_SHOWN_BY_A_SCRIPT = {
    "values",
    "gradient",
    "shape",
    "dtype",
    "not-finite",
    "raised",
    "changed-input",
}


def can_reproduce(result: CaseResult) -> bool:
    """A script only compares the results of one call. Any other check takes the plugin."""
    plain_kinds = set(result.kinds) & _SHOWN_BY_A_SCRIPT
    smallest = result.reduced.split("+") if result.reduced else result.values.values()
    needs_us = parse("dropout|generation|repeated|cuda-graph").matches(smallest)
    needs_us |= "out-of-bounds" in result.kinds  # Unchecked, the access could end the script.
    return result.outcome == "failed" and bool(plain_kinds) and not needs_us


def write(checker: Checker, case: Case, spec: str, folders: Sequence[Path]) -> tuple[str, str]:
    """The script's file name and text."""
    label, workload = checker.suite.label, checker.workload(case)
    about = (
        f"{label}, case {case.name}. Seen on: {checker.evidence.description}. "
        "Compares with a float64 oracle, and exits 1 while the fault is there."
    )
    heading = textwrap.fill(about, 100, initial_indent="# ", subsequent_indent="# ")
    expected = expected_of(workload, checker.precision(case, workload))
    function = _function(checker.suite.operator.name, spec, folders)
    if isinstance(adapter := checker.suite.implementation.adapt, Adapter):
        function += adapter.script()
    script = checker.executor.script(workload, expected, function)
    name = re.sub(r"[^A-Za-z0-9]+", "_", f"{label} {case.at} {case.name}").strip("_")
    return f"repro_{name[-200:]}.py", f"{heading}\n{script}"


def _function(operator: str, spec: str, folders: Sequence[Path]) -> str:
    source, attribute = loading.locate(operator, spec)
    if source.startswith(BUILT_INS) and attribute in vars(sys.modules[source]):
        text = inspect.getsource(sys.modules[source])
        if "\nfrom ." not in text:
            return f"{text}\nFUNCTION = {attribute}\n"
    root = folders[0]
    if source.endswith(".py"):
        root, source = loading.import_name(loading.find_file(source, folders))
    return (
        f"sys.path.insert(0, {os.path.relpath(root, folders[0])!r})  # From where the check ran.\n"
        f"FUNCTION = importlib.import_module({source!r}).{attribute}\n"
    )
