"""What an earlier run took for each function, and which cases it skipped, from its JUnit file."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from ..errors import SetupError
from .reading import Function

_XDIST_GROUP = re.compile(r"@[^\]]*$")


def read_times(path: Path) -> list[tuple[str, float]]:
    """Each case's dotted name and seconds."""
    return [(name, seconds) for name, seconds, _ in _read(path)]


def read_skipped(path: Path) -> set[str]:
    """The dotted names, also without a first part that may be a --junit-prefix."""
    names = [_XDIST_GROUP.sub("", name) for name, _, skipped in _read(path) if skipped]
    return {*names, *(name.partition(".")[2] for name in names)}


def _read(path: Path) -> list[tuple[str, float, bool]]:
    times, is_junit = [], False
    try:
        with path.open("rb") as file:
            for _, element in ElementTree.iterparse(file):
                is_junit |= element.tag in ("testsuite", "testsuites")
                if element.tag == "testcase":
                    name = f"{element.get('classname', '')}.{element.get('name', '')}".lstrip(".")
                    seconds = _seconds(element.get("time") or "0", name, path)
                    times.append((name, seconds, element.find("skipped") is not None))
                    element.clear()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except ElementTree.ParseError as error:
        raise SetupError(f"{path} is not a JUnit XML file: {error}") from None
    except SetupError:
        raise
    except (LookupError, ValueError) as error:  # The parser lacks the encoding that it declares.
        raise SetupError(f"cannot read {path}: {error}; save it as UTF-8") from None
    if not is_junit:
        raise SetupError(f"{path} is not a JUnit XML file: it has no <testsuite>")
    return times


def _seconds(text: str, name: str, path: Path) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise SetupError(f"{path}: the time of {name} is {text!r}; expected seconds, as in 1.25")
    return seconds


def times_by_function(
    times: Iterable[tuple[str, float]], functions: Iterable[Function]
) -> dict[str, list[float]]:
    owners = {}
    for function in functions:
        if function.source == "pytest":
            owners[dotted(function.key)] = function.key
        else:
            owners.update((dotted(item.nodeid), function.key) for item in function.items)
    found = defaultdict(list)
    for name, seconds in times:
        # Leading parts are dropped one by one for the sake of --junit-prefix.
        while name:
            forms = (name, name.partition("[")[0], _XDIST_GROUP.sub("", name))
            if owner := next((owners[form] for form in forms if form in owners), None):
                found[owner].append(seconds)
                break
            name = name.partition(".")[2]
    return dict(found)


def dotted(nodeid: str) -> str:
    """A node id as pytest's JUnit writer spells it."""
    address, bracket, parameters = nodeid.partition("[")
    file, *names = address.split("::")
    return ".".join([file.removesuffix(".py").replace("/", "."), *names]) + bracket + parameters
