"""What is wrong with a case, as plain data. Reports use it, so it imports no NumPy."""

from dataclasses import dataclass

PLUGIN_ERROR = "plugin-error"
"""The kind of a finding that is no fault of the function's. No known failure excuses it."""


@dataclass(frozen=True)
class Finding:
    kind: str
    """One of `known.entry.KINDS`, or PLUGIN_ERROR."""
    text: str


@dataclass(frozen=True)
class Picture:
    """Errors as multiples of their bound. A cell holds the worst of `step` positions."""

    title: str
    rows: str
    columns: str
    row_step: int
    column_step: int
    cells: list[list[float]]
