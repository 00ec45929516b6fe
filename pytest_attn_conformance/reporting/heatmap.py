"""A failure's picture, as inline SVG: where along the sequence the error lies."""

from html import escape
from itertools import groupby

from ..contract.findings import Picture

# The upper end of each band, in multiples of the bound. The judge stores 1e9 for "not finite".
BANDS = (
    (1.0, "#c9d6df", "within the bound"),
    (10.0, "#f6c453", "up to 10 times"),
    (1000.0, "#e8743b", "up to 1,000 times"),
    (9.99e8, "#a81c1c", "more"),
    (float("inf"), "#5b2a86", "not finite"),
)
AXES = {"B": "example", "T": "position t", "S": "key position s", "": ""}
LEGEND = '<p class="legend">Worst error:{}</p>'.format(
    "".join(f'<i style="background:{colour}"></i>{text}' for _, colour, text in BANDS)
)
MARGIN = 34


def figure(picture: Picture) -> str:
    rows, columns = len(picture.cells), len(picture.cells[0])
    width = max(5, min(18, 320 // columns))
    height = max(5, min(18, 320 // rows))
    shapes = []
    for y, row in enumerate(picture.cells):
        x = 0
        for colour, run in groupby(row, key=_colour):
            length = len(list(run))
            shapes.append(
                f'<rect x="{MARGIN + x * width}" y="{y * height}" width="{length * width}" '
                f'height="{height - (height > 9)}" fill="{colour}"/>'
            )
            x += length
    for x in range(0, columns, -(-36 // width)):
        place = f'x="{MARGIN + (x + 0.5) * width}" y="{rows * height + 13}" text-anchor="middle"'
        shapes.append(f"<text {place}>{x * picture.column_step}</text>")
    for y in range(0, rows if picture.rows else 0, -(-16 // height)):
        place = f'x="{MARGIN - 5}" y="{y * height + 12}" text-anchor="end"'
        shapes.append(f"<text {place}>{y * picture.row_step}</text>")
    caption = f"{picture.title}: {AXES[picture.columns]} across"
    caption += f", {AXES[picture.rows]} down" if picture.rows else ""
    size = MARGIN + columns * width + 16, rows * height + 18
    return (
        f"<figure><figcaption>{escape(caption)}</figcaption>"
        f'<svg role="img" aria-label="{escape(caption)}" width="{size[0]}" '
        f'viewBox="0 0 {size[0]} {size[1]}" font-size="11" fill="currentColor" '
        f'shape-rendering="crispEdges">{"".join(shapes)}</svg></figure>'
    )


def _colour(ratio: float) -> str:
    return next(colour for limit, colour, _ in BANDS if ratio <= limit)
