"""What is wrong with a case, as plain data. Reports use it, so it imports no NumPy."""

import re
from dataclasses import dataclass

from ..errors import abridged

# No known failure excuses these three kinds.
PLUGIN_ERROR = "plugin-error"
HOST_ERROR = "host-error"
"""A fixture, a hook or a timeout of the repository's ended the case."""
CRASHED = "crashed"
"""The case took its process or its device down, or hung."""

DIFFERENTIATED = " of the differentiated call"
"""After a result's name, since that call may run other code than the plain one."""
ANY_FIGURE = "N"
"""What stands for a figure in a gist."""
_PATH = re.compile(r"(?<![\w.])/[^\s'\"]+")
_FIGURE = re.compile(
    r"(?P<code>\b(?:code|status|errno|error) -?\d+\b(?![.,]\d))"  # This one is a name.
    r"|\b0x[0-9a-f]+|-?\b\d+([,.]\d+)*(e[-+]?\d+)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Finding:
    kind: str
    """One of `known.entry.KINDS`, or of the three above."""
    text: str
    about: str = ""
    """The result or gradient that is wrong, if one is."""

    @property
    def in_elements(self) -> bool:
        return bool(self.about) and self.kind not in ("shape", "dtype")

    @property
    def gist(self) -> str:
        """What stays of any other finding's text from run to run: no figure, path or detail."""
        if self.in_elements:
            return ""
        lines = self.text.splitlines()
        said = [line for line in lines if line[:1].strip()]
        if self.kind == "raised" and re.fullmatch(r"raised \S+", " ".join(said).strip()):
            # An exception that says nothing, as a bare assert, goes by the code that raised it.
            said += [line.partition(": ")[2] for line in lines if line.startswith("  at ")][-1:]
        text = _PATH.sub("PATH", " ".join(" ".join(said).split()))
        return abridged(_FIGURE.sub(lambda found: found["code"] or ANY_FIGURE, text), 400)

    @property
    def way(self) -> tuple[str, str, str]:
        """How the function fails. Two findings of one way differ only in their figures."""
        return self.kind, self.about, self.gist


@dataclass(frozen=True)
class KeysSeen:
    """Which keys some queries of one example and head saw, against those that they should see."""

    title: str
    sentence: str
    first_query: int
    first_key: int
    rows: list[str]
    """A row for each query, with one of `MARKS` for each key."""


MARKS = {"#": "seen", ".": "hidden", "+": "should be hidden", "-": "should be seen"}


@dataclass(frozen=True)
class Picture:
    """Errors as multiples of their bound. A cell holds the worst of `step` positions."""

    title: str
    rows: str
    columns: str
    row_step: int
    column_step: int
    cells: list[list[float]]
