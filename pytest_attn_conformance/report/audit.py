"""An audit's result as terminal lines, and as fragments of a Markdown or HTML report."""

from collections.abc import Sequence
from html import escape

from ..errors import abridged
from . import audit_wording as wording
from .audit_wording import Record
from .markup import escape_markdown, html_table, markdown_code, markdown_table

_TERMINAL_ROWS = 15
_MARKDOWN_ROWS = 10
_CELL = 250
SORTING = """
for (const head of document.querySelectorAll(".sortable th")) {
  head.tabIndex = 0;
  head.onkeydown = (event) => event.key === "Enter" && head.click();
  head.onclick = () => {
    const body = head.closest("table").tBodies[0], falling = head.ariaSort !== "descending";
    const text = (row) => row.cells[head.cellIndex].textContent;
    const number = (row) => parseFloat(text(row).replaceAll(",", "")) || 0;
    const rising = (a, b) => number(a) - number(b) || text(a).localeCompare(text(b));
    const rows = [...body.rows].sort((a, b) => (falling ? rising(b, a) : rising(a, b)));
    body.textContent = "";
    for (const row of rows) body.append(row);
    for (const other of head.parentNode.children) other.ariaSort = null;
    head.ariaSort = falling ? "descending" : "ascending";
  };
}
"""


def _products(result: Record) -> list[Record]:
    return [record for record in result["functions"] if record["replacement"]]


def text(result: Record, everything: bool = False) -> list[str]:
    """The verdict comes last, where the end of a CI log shows it."""
    limit = None if everything else _TERMINAL_ROWS

    def more(records: Sequence[object], noun: str) -> list[str]:
        rest = len(records) - len(records[:limit])
        return [f"... and {wording.counted(rest, f'more {noun}')}; -v shows all."] * (rest > 0)

    lines = wording.overview(result)
    if records := result["functions"]:
        header, rows = wording.function_table(records[:limit], bool(result["timing"]))
        aligned = _aligned([row[:-1] for row in (header, *rows)])
        indent = " " * aligned[0].index("Function")
        lines += ["", aligned[0]]
        for line, row in zip(aligned[1:], rows, strict=True):
            lines += [line, f"{indent}  {row[-1]}"]
        lines += [*more(records, "function"), wording.LEGEND]
    if products := _products(result):
        lines += ["", *wording.replacements(products[:limit]), *more(products, "product")]
    if result["history"]:
        header, rows = wording.history_table(result["history"])
        lines += ["", *_aligned([header, *rows[-(limit or 0) :]])]
    if result["gate"]:
        lines += ["", *wording.verdict(result["gate"])]
    return lines


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]


def _paragraphs(result: Record, most: int | None = None) -> list[str]:
    """The verdict comes first, and then at most so many of its reasons."""
    *reasons, ending = wording.verdict(result["gate"]) if result["gate"] else [""]
    failures = [line for line in reasons if line.startswith("FAILED")]
    rest = _rest(failures, most, "failure")
    others = reasons[len(failures) :]
    return [*filter(None, [ending]), *failures[:most], *rest, *others, *wording.overview(result)]


def _rest(things: Sequence[object], most: int | None, noun: str) -> list[str]:
    rest = len(things) - len(things[:most])
    return [f"The HTML report has {wording.counted(rest, f'more {noun}')}."] * (rest > 0)


def markdown(result: Record) -> str:
    """It fits a pull request's comment, which GitHub limits to 65,536 characters."""

    def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        return markdown_table(header, ([abridged(cell, _CELL) for cell in row] for row in rows))

    paragraphs = (abridged(text, 2 * _CELL) for text in _paragraphs(result, _MARKDOWN_ROWS))
    blocks = ["## Test-count audit", *map(escape_markdown, paragraphs)]
    if changes := result["gate"] and result["gate"]["changes"]:
        blocks += ["### What changed", table(*wording.change_table(changes[:_MARKDOWN_ROWS]))]
        blocks += _rest(changes, _MARKDOWN_ROWS, "change")
    savings = sorted(filter(wording.saving, result["functions"]), key=wording.saving, reverse=True)
    if largest := savings[:_MARKDOWN_ROWS]:
        rows = wording.function_table(largest, bool(result["timing"]))
        blocks += ["### The largest savings", table(*rows), wording.LEGEND]
        blocks += _rest(savings, _MARKDOWN_ROWS, "saving")
    if short := [
        r for r in largest if 0 < len(r["replacement"] or "") <= 4 * _CELL - len(r["name"])
    ]:
        blocks += ["### Replacements", markdown_code("\n".join(wording.replacements(short)))]
    if result["history"]:
        header, points = wording.history_table(result["history"])
        blocks += ["### History", table(header, points[-_MARKDOWN_ROWS // 2 :])]
    return "\n\n".join(blocks) + "\n"


def html(result: Record) -> str:
    def sortable(table: wording.Table) -> str:
        return f'<div class="sortable scroll">{html_table(*table)}</div>'

    blocks = ["<h2>Test-count audit</h2>", *(f"<p>{escape(p)}</p>" for p in _paragraphs(result))]
    if changes := result["gate"] and result["gate"]["changes"]:
        blocks += ["<h3>What changed</h3>", sortable(wording.change_table(changes))]
    if points := result["history"]:
        blocks += ["<h3>History</h3>", _chart(points), html_table(*wording.history_table(points))]
    if result["functions"]:
        blocks += [
            "<h3>Parametrized functions</h3>",
            f"<p>{wording.LEGEND} Click a heading to sort by it.</p>",
            sortable(wording.function_table(result["functions"], bool(result["timing"]))),
        ]
    if products := _products(result):
        code = escape("\n".join(wording.replacements(products)))
        blocks += ["<h3>Replacements</h3>", f"<pre>{code}</pre>"]
    return "\n".join(blocks) + "\n"


def _chart(points: Sequence[Record]) -> str:
    """Tests by commit, on a scale that starts at zero so that a doubling looks like one."""
    left, right, top, bottom = 70, 620, 14, 170
    most = max(1, *(point["tests"] for point in points))

    def y(tests: int) -> float:
        return round(bottom - (bottom - top) * tests / most, 1)

    def label(x: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = []
    for tests in sorted({0, most // 2, most}):
        parts += [
            f'<path d="M{left} {y(tests)}H{right}" stroke="currentColor" opacity="0.2"/>',
            label(left - 8, y(tests) + 4, "end", f"{tests:,}"),
        ]
    parts.append(label(left, bottom + 20, "start", points[0]["date"]))
    if len(points) > 1:
        parts.append(label(right, bottom + 20, "end", points[-1]["date"]))
    step = (right - left) / max(1, len(points) - 1)
    spots = [(round(left + step * i, 1), y(point["tests"])) for i, point in enumerate(points)]
    accent = "var(--accent, currentColor)"
    line = " ".join(f"{x},{height}" for x, height in spots)
    parts.append(f'<polyline points="{line}" style="fill:none;stroke:{accent};stroke-width:2"/>')
    for (x, height), point in zip(spots, points, strict=True):
        tip = escape(f"{point['date']}: {point['tests']:,} tests. {point['subject']}")
        parts.append(
            f'<circle cx="{x}" cy="{height}" r="3.5" style="fill:{accent}">'
            f"<title>{tip}</title></circle>"
        )
    return (
        '<svg viewBox="0 0 640 200" role="img" aria-label="Tests at each commit of the baseline" '
        'fill="currentColor" font-size="12" style="width:100%;max-width:640px">'
        + "".join(parts)
        + "</svg>"
    )
