"""The LSTM operator, put together from this folder's parts."""

from dataclasses import replace

from ...core.operator import Explaining, Operator, Sizing
from ...core.sequences import Sequences
from ...planning.axes import Space
from . import bounds, inputs, misreadings, sizes
from .axes import GRID, SPACE, VARIANTS
from .declaration import CONTRACT, LstmDeclaration

_DATA = ("x", "h0", "c0", "seq_lengths", "mask")


def _narrow(declaration: LstmDeclaration) -> Space:
    space = replace(SPACE, grid=replace(GRID, affordable=sizes.affordable))
    return space if declaration.stacked else space.without(["stacked"])


OPERATOR = Operator(
    CONTRACT,
    SPACE,
    inputs.call,
    bounds.bounded_answers,
    Explaining(
        nouns={"B": "example", "T": "step", "H": "unit", "L": "state"},
        misreadings=misreadings.misreadings,
        pictured="BT",
    ),
    Sizing(
        of_case=sizes.sizes,
        run_bytes=sizes.run_bytes,
        sample=sizes.sample,
        sequences="T",
        shape_letters="BTIH",
        shape_values=lambda size: ["sized", "batch-of-one" if size["B"] == 1 else "batched"],
        size_values=sizes.size_values,
        sweeps=sizes.sweeps,
        variants=VARIANTS,
    ),
    declaration=LstmDeclaration,
    narrow=_narrow,
    mapped={"vmap-data": _DATA, "vmap-grad": _DATA},
    sequences=Sequences.along("B"),
    repeats=True,
    least_capability=0.0,
)
lstm_impl = OPERATOR.declare
