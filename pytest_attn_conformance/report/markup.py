"""Markdown and HTML in which users' text stays text. Cells and headers are always escaped."""

import re
from collections.abc import Iterable, Sequence
from html import escape

# An underscore inside a word is not emphasis, and test names are full of them.
_INLINE = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]+(?: |$)))")


def escape_markdown(text: str) -> str:
    """The text on one line, safe in a paragraph, a heading or a table cell."""
    line = " ".join(text.splitlines()).strip()
    return _LIST_MARKER.sub(r"\1\\", _INLINE.sub(r"\\\g<0>", line))


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(escape_markdown(str(cell)) for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def markdown_code(text: str) -> str:
    """A fenced block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def html_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def cell(tag: str, text: str) -> str:
        # Beside a long name, a browser would break even a date or a commit.
        short = ' class="short"' if len(text) <= 12 else ""
        return f"<{tag}{short}>{escape(text)}</{tag}>"

    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(cell(tag, str(text)) for text in cells) + "</tr>"

    body = "\n".join(line("td", row) for row in rows)
    return f"<table>\n<thead>{line('th', header)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
