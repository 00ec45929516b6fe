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
from ..core.known.entry import KINDS
from ..planning.axes import Case
from ..registry import BUILT_INS, Registration
from . import loading


def can_reproduce(kinds: Sequence[str], case: Case) -> bool:
    """The kernel check, the memory case, a dropout mask and a generation all take the plugin."""
    plain_kinds = set(kinds) & set(KINDS) - {"fell-back", "memory", "not-refused"}
    return bool(plain_kinds) and not case.has("dropout|generation")


def write(
    registration: Registration, spec: str, folders: Sequence[Path], checker: Checker, case: Case
) -> tuple[str, str]:
    """The script's file name and text."""
    label, workload = checker.suite.label, checker.workload(case)
    about = (
        f"{label}, case {case.name}. Seen on: {checker.evidence.description}. "
        "Compares with a float64 oracle, and exits 1 while the fault is there."
    )
    heading = textwrap.fill(about, 100, initial_indent="# ", subsequent_indent="# ")
    expected = expected_of(workload, checker.precision(case, workload))
    script = checker.executor.script(workload, expected, _function(registration, spec, folders))
    name = re.sub(r"[^A-Za-z0-9]+", "_", f"{label} {case.at} {case.name}").strip("_")
    return f"repro_{name[-200:]}.py", f"{heading}\n{script}"


def _function(registration: Registration, spec: str, folders: Sequence[Path]) -> str:
    source, attribute = loading.locate(registration, spec)
    if source.startswith(BUILT_INS) and attribute in vars(sys.modules[source]):
        text = inspect.getsource(sys.modules[source])
        if "\nfrom ." not in text:
            return f"{text}\nFUNCTION = {attribute}\n"
    root = folders[0]
    if source.endswith(".py"):
        root, source = loading.import_name(loading.find_file(source, folders))
    return (
        f"sys.path.insert(0, {os.path.relpath(root, folders[0])!r})  # From where pytest ran.\n"
        f"FUNCTION = importlib.import_module({source!r}).{attribute}\n"
    )
