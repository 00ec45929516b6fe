"""An audit's result as terminal lines, and as fragments of a Markdown or HTML report."""

from collections.abc import Sequence
from html import escape

from ..markup import escape_markdown, html_table, markdown_code, markdown_table
from . import wording
from .wording import Record

_TERMINAL_ROWS = 15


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


def _paragraphs(result: Record) -> list[str]:
    return wording.overview(result) + (wording.verdict(result["gate"]) if result["gate"] else [])


def markdown(result: Record) -> str:
    blocks = ["## Test-count audit", *map(escape_markdown, _paragraphs(result))]
    if result["functions"]:
        table = wording.function_table(result["functions"], bool(result["timing"]))
        blocks += ["### Parametrized functions", markdown_table(*table), wording.LEGEND]
    if products := _products(result):
        blocks += ["### Replacements", markdown_code("\n".join(wording.replacements(products)))]
    if result["history"]:
        blocks += ["### History", markdown_table(*wording.history_table(result["history"]))]
    return "\n\n".join(blocks) + "\n"


def html(result: Record) -> str:
    blocks = ["<h2>Test-count audit</h2>", *(f"<p>{escape(p)}</p>" for p in _paragraphs(result))]
    if points := result["history"]:
        blocks += ["<h3>History</h3>", _chart(points), html_table(*wording.history_table(points))]
    if result["functions"]:
        table = wording.function_table(result["functions"], bool(result["timing"]))
        blocks += [
            "<h3>Parametrized functions</h3>",
            html_table(*table),
            f"<p>{wording.LEGEND}</p>",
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
