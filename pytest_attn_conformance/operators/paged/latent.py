"""The sizes of latent attention. A key is several times as wide, so batches are smaller."""

from dataclasses import replace

from ...planning.axes import Space
from . import axes
from .axes import HALF, shape_name

HEADS = {f"mqa-{N}x1": (N, 1) for N in (16, 20, 32, 64, 128)}
"""A whole model has up to 128, and each chip gets its share. 20 fill no tile."""
PAGES = ("page-64", "page-1", "page-16")

# Each takes the place of a shape of the paged operator.
STAND_INS = {
    "ragged-long": (3, 24, 700),
    "decode-long": (2, 2, 2100),
    "decode-1x1x300": (1, 1, 300),
    "decode-many-130x130x100": (34, 34, 100),
    "decode-long-3x3x8200": (1, 1, 8200),
    "ragged-long-5x18x1100": (3, 12, 1100),
    "ragged-1x130x300": (1, 130, 300),
}
TWO_DRAFTS = (2, 4, 1100)
SHAPES = {shape_name(*shape): shape for shape in (*STAND_INS.values(), TWO_DRAFTS)}

SERVED = f"?{HALF}+?scale-custom+?residual"
NAMED = (
    f"decode-long+mqa-128x1+{SERVED}",
    f"{shape_name(*TWO_DRAFTS)}+only-drafts+?mqa-128x1+{SERVED}",
    f"ragged-long-5x18x1100+only-drafts+?page-1+{SERVED}",
)


def space() -> Space:
    stand_ins = {name: shape_name(*shape) for name, shape in STAND_INS.items()}
    long = stand_ins["ragged-long"], stand_ins["decode-long"]
    sized = tuple(name for name in SHAPES if name not in long)
    paired = {
        "shape": tuple(name for name in sized if name != "ragged-1x130x300"),
        "heads": ("mqa-16x1", "mqa-32x1", "mqa-128x1", "mqa-64x1"),
        "page": ("page-64", "page-1"),
    }
    stand_ins |= dict.fromkeys(axes.HEADS, "mqa-16x1") | {"gqa-many": "mqa-32x1"}
    found = (
        axes.SPACE.with_axis("shape", values=("ragged", "decode", *long), sized=sized)
        .with_axis("heads", values=tuple(HEADS)[:2], sized=tuple(HEADS)[2:])
        .with_axis("page", values=PAGES, sized=("page-32", "page-128"))
        .adding(edges=NAMED)
    )
    grid = replace(found.grid, values={**found.grid.values, **paired})
    return replace(found, grid=grid, stand_ins=stand_ins, leading=(NAMED[1], *found.leading))
