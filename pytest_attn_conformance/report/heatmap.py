"""A failure's picture, as inline SVG: where along the sequence the error lies."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby

from ..core.findings import Picture

# The upper end of each band, in multiples of the bound. The judge stores 1e9 for "not finite".
BANDS = (
    (1.0, "#c9d6df", "within the bound"),
    (10.0, "#f6c453", "up to 10 times"),
    (1000.0, "#e8743b", "up to 1,000 times"),
    (9.99e8, "#a81c1c", "more"),
    (float("inf"), "#5b2a86", "not finite"),
)
AXES = {"B": "example", "S": "key position s"}
MARGIN = 34


def _axis(letter: str) -> str:
    return AXES.get(letter, f"position {letter.lower()}")


def legend(title: str, colours: Iterable[tuple[str, str]]) -> str:
    keys = "".join(f'<i style="background:{colour}"></i>{text}' for colour, text in colours)
    return f'<p class="legend">{title}:{keys}</p>'


LEGEND = legend("Worst error", (band[1:] for band in BANDS))


def figure(picture: Picture) -> str:
    caption = f"{picture.title}: {_axis(picture.columns)} across"
    caption += f", {_axis(picture.rows)} down" if picture.rows else ""
    colours = [[_colour(ratio) for ratio in row] for row in picture.cells]
    down = range(0, len(colours) * picture.row_step, picture.row_step) if picture.rows else ()
    across = range(0, len(colours[0]) * picture.column_step, picture.column_step)
    return grid(caption, colours, down, across)


def grid(
    caption: str, colours: Sequence[Sequence[str]], down: Sequence[int], across: Sequence[int]
) -> str:
    """`down` and `across` hold the number of each row and each column."""
    rows, columns = len(colours), len(colours[0])
    width = max(5, min(18, 320 // columns))
    height = max(5, min(18, 320 // rows))
    shapes = []
    for y, row in enumerate(colours):
        x = 0
        for colour, run in groupby(row):
            length = len(list(run))
            shapes.append(
                f'<rect x="{MARGIN + x * width}" y="{y * height}" width="{length * width}" '
                f'height="{height - (height > 9)}" fill="{colour}"/>'
            )
            x += length
    for x in range(0, columns, -(-36 // width)):
        place = f'x="{MARGIN + (x + 0.5) * width}" y="{rows * height + 13}" text-anchor="middle"'
        shapes.append(f"<text {place}>{across[x]}</text>")
    for y in range(0, len(down), -(-16 // height)):
        place = f'x="{MARGIN - 5}" y="{y * height + 12}" text-anchor="end"'
        shapes.append(f"<text {place}>{down[y]}</text>")
    size = MARGIN + columns * width + 16, rows * height + 18
    return (
        f"<figure><figcaption>{escape(caption)}</figcaption>"
        f'<svg role="img" aria-label="{escape(caption)}" width="{size[0]}" '
        f'viewBox="0 0 {size[0]} {size[1]}" font-size="11" fill="currentColor" '
        f'shape-rendering="crispEdges">{"".join(shapes)}</svg></figure>'
    )


def _colour(ratio: float) -> str:
    return next(colour for limit, colour, _ in BANDS if ratio <= limit)
