"""Finds operators, frameworks and conventions: this package's folders, and others' entry points.

pytest asks for the operators on every start, so nothing is imported until it is wanted.
"""

import pkgutil
import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

from .errors import SetupError, require_among
from .frames import describe

ID_PREFIX = "attn-conformance/"
BUILT_INS = f"{__package__}.implementations"
DEFAULT_OPERATOR, DEFAULT_FRAMEWORK = "attention", "jax"
_OURS = {
    "operator": ("*/contract.py", "OPERATOR"),
    "framework": ("*/framework.py", "FRAMEWORK"),
    "convention": ("[!_]*.py", "form"),
}
"""For each kind, the files in its folder that define one, and the name that they give it."""


class Flag(NamedTuple):
    """How the command line names an implementation of one operator."""

    option: str
    """As an ini option."""
    built_ins: Mapping[str, str]
    """Names, and the `module:attr` under `implementations/` that each stands for."""
    wrapping: Mapping[str, str] = {}
    """For a built-in that lists a library's faults, the function of that library that it calls."""

    def __str__(self) -> str:
        return "--" + self.option.replace("_", "-")


@cache
def installed(kind: str) -> dict[str, str]:
    """The `module:attr` of each one by its name. An entry point cannot take the name of ours."""
    (pattern, attribute), folder = _OURS[kind], Path(__file__).with_name(f"{kind}s")
    found = {}
    for path in sorted(folder.glob(pattern)):
        parts = path.relative_to(folder).with_suffix("").parts
        found[parts[0].replace("_", "-")] = f"{__package__}.{kind}s.{'.'.join(parts)}:{attribute}"
    for point in entry_points(group=f"{__package__}.{kind}s"):
        found.setdefault(point.name, point.value)
    return found


def is_ours(kind: str, name: str) -> bool:
    return installed(kind).get(name, "").startswith(f"{__package__}.")


def load(kind: str, name: str) -> Any:
    require_among(kind, [name], installed(kind))
    try:
        return pkgutil.resolve_name(installed(kind)[name])
    except Exception as error:  # As when jaxlib does not fit jax.
        raise SetupError(f"importing the {kind} {name} failed: {describe(error)}") from error


@cache
def flags() -> dict[str, Flag]:
    """For each operator. One of ours states its `FLAG` in a file that imports nothing else."""
    found: dict[str, Flag] = {}
    for name, target in installed("operator").items():
        if is_ours("operator", name):
            flag = import_module(target.rpartition(".")[0]).FLAG
        else:
            flag = Flag(re.sub(r"\W", "_", f"{name}_impl"), {})
        # A second flag of one name would stop every run of pytest.
        if flag.option not in (other.option for other in found.values()):
            found[name] = flag
    return found
