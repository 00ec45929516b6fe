"""The keys that each query saw, drawn against those that it should see: as text, and as SVG."""

from ..core.findings import MARKS, KeysSeen
from .heatmap import grid, legend

COLOURS = {"#": "#5b7f9b", ".": "#e4eaee", "+": "#d03030", "-": "#f6c453"}
TEXT_ROWS, TEXT_COLUMNS = 6, 48


def text(seen: KeysSeen) -> list[str]:
    """A few rows and keys, from just before the first that is wrong."""
    if not seen.rows:
        return []
    row = next(i for i, marks in enumerate(seen.rows) if set(marks) & set("+-"))
    column = next(i for i, mark in enumerate(seen.rows[row]) if mark in "+-")
    top = max(min(row - 1, len(seen.rows) - TEXT_ROWS), 0)
    left = max(min(column - TEXT_COLUMNS // 4, len(seen.rows[0]) - TEXT_COLUMNS), 0)
    shown = [marks[left : left + TEXT_COLUMNS] for marks in seen.rows[top : top + TEXT_ROWS]]
    query, key = seen.first_query + top, seen.first_key + left
    digits = len(str(query + len(shown) - 1))
    used = ", ".join(f"{mark} {text}" for mark, text in MARKS.items() if mark in "".join(shown))
    return [
        f"  {seen.title} ({used})",
        *(f"  query {query + i:{digits}}  {marks}" for i, marks in enumerate(shown)),
        f"  {'key':>{digits + 6}}  {key} to {key + len(shown[0]) - 1}",
    ]


def html(seen: KeysSeen) -> str:
    if not seen.rows:
        return ""
    colours = [[COLOURS[mark] for mark in row] for row in seen.rows]
    down = range(seen.first_query, seen.first_query + len(colours))
    across = range(seen.first_key, seen.first_key + len(colours[0]))
    picture = grid(f"{seen.title}: key across, query down", colours, down, across)
    return picture + legend("Keys", ((COLOURS[mark], text) for mark, text in MARKS.items()))
