"""What is wrong with a case, as plain data. Reports use it, so it imports no NumPy."""

from dataclasses import dataclass

# No known failure excuses these three kinds.
PLUGIN_ERROR = "plugin-error"
HOST_ERROR = "host-error"
"""A fixture, a hook or a timeout of the repository's ended the case."""
CRASHED = "crashed"
"""The case took its process or its device down, or hung."""


@dataclass(frozen=True)
class Finding:
    kind: str
    """One of `known.entry.KINDS`, or of the three above."""
    text: str
    about: str = ""
    """The result or gradient whose elements are wrong, if that is the finding."""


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
