"""The axes and named cases of linear attention. Most values spell their sizes."""

from dataclasses import replace

from ...planning.axes import Axis, Grid, Space
from . import sizes
from .declaration import LinearDeclaration

# Lengths just below, on and just above each size that chunks have. One token has other code.
AROUND = {"tokens-1": ("decode", "side 0")} | {
    f"tokens-{chunk + side}": (f"chunk {chunk}", f"side {side}")
    for chunk in (16, 32, 64, 128, 256)
    for side in (-1, 0, 1)
}
LENGTHS = ("tokens-150", "tokens-1", "tokens-7", "tokens-64", "tokens-65")
# K and V of real models, in their classes.
DIMS = {
    **dict.fromkeys(("dims-64x64", "dims-128x128"), ("equal",)),
    **dict.fromkeys(("dims-128x64", "dims-64x256"), ("unequal",)),
    **dict.fromkeys(("dims-100x36", "dims-96x192"), ("no power of two",)),
    **dict.fromkeys(("dims-256x256", "dims-192x160"), ("large",)),
}
# Each hard input, with the cases that it applies to.
INPUTS = {
    **dict.fromkeys(("strong-decay", "zero-decay", "mixed-decay", "steady-decay"), "decay"),
    **dict.fromkeys(("extreme-beta", "alike-keys", "same-keys"), "beta"),
    "large-state": "initial-state",
    "extreme-norms": "normalized",
    "empty-sequences": "packed",
    "nan-neighbour": "batched|packed",
}
SWEPT = tuple(f"paths-{letter}" for letter in sizes.LARGEST)
HALF, DECAY = "?bfloat16|float16", "?decay-head|decay-channel"
ALL = f"{DECAY}+?beta+?initial-state+?normalized"

AXES = (
    Axis(
        "shape",
        "core",
        LENGTHS,
        sized=(*(x for x in AROUND if x not in LENGTHS), "tokens-1100", "tokens-4200"),
    ),
    Axis("dims", "core", ("dims-16x16", "dims-32x16", "dims-24x40"), sized=tuple(DIMS)),
    Axis("heads", "core", tuple(sizes.HEADS)[:3], sized=tuple(sizes.HEADS)[3:]),
    Axis("decay", "core", ("no-decay", "decay-head", "decay-channel")),
    Axis("beta", "core", ("no-beta", "beta")),
    Axis("state", "core", ("no-state", "initial-state")),
    Axis("norm", "core", ("plain-keys", "normalized")),
    Axis("scale", "core", ("no-scale", "scale-custom")),
    Axis("batch", "masks", tuple(sizes.BATCHES)[:3], sized=tuple(sizes.BATCHES)[3:]),
    Axis("data", "edges", ("ordinary",), (*INPUTS, "generation", "repeated", *SWEPT)),
)
PREFILL = f"{ALL}+?gqa+?packed+?dims-24x40+?scale-custom"
GENERATION = f"initial-state+generation+{ALL}"
BY_CHANNEL = f"?decay-channel|decay-head+?beta+?initial-state+{HALF}"
DECODE = f"tokens-1+{ALL}+?gqa+?dims-24x40+?scale-custom+{HALF}"
NAMED = {
    "core": (PREFILL, BY_CHANNEL, DECODE),
    "edges": (
        GENERATION,
        f"initial-state+generation+?decay-channel|decay-head+?gqa+{HALF}",
        f"tokens-4200+?batch-of-one+{ALL}",
        "tokens-4200+?packed+?decay-channel|decay-head+?initial-state+?float16|bfloat16",
        f"tokens-1100+?decay-channel|decay-head+?beta+{HALF}",
        f"tokens-7+packed-many|batched-many+{ALL}",
        f"tokens-7+gqa-many+{ALL}",
        f"repeated+{ALL}+?packed",
        *SWEPT,
    ),
}
# The programs in which a `paths` case looks.
VARIANTS = ("", HALF, "?tokens-1", "?beta", "?decay-channel", ALL, f"{ALL}+?packed+?gqa+{HALF}")
WITH_SIZES = ("decay", "beta", "state", "norm", "scale", "batch")

SPACE = Space(
    AXES,
    NAMED,
    forbidden=("generation+no-state|packed|vmap|tokens-1|tokens-7", "repeated+vmap"),
    leading=(PREFILL, GENERATION, BY_CHANNEL, DECODE),
    large=(f"tokens-257+{ALL}",),
    inputs=INPUTS,
    grid=Grid(
        {"shape": tuple(AROUND), "dims": tuple(DIMS), "dtype": ("float32", "bfloat16", "float16")}
        | {axis.name: axis.values for axis in AXES if axis.name in WITH_SIZES},
        classes=AROUND | DIMS,
        costly=("shape", "dims"),
        affordable=sizes.affordable,
    ),
)


def narrow(space: Space, declared: LinearDeclaration) -> Space:
    space = space.without(f"decay-{x}" for x in ("head", "channel") if x not in declared.decays)
    if not (dims := tuple(f"dims-{K}x{V}" for K, V in declared.dims)):
        return space
    grid = Grid({**space.grid.values, "dims": dims}, classes=AROUND)
    return replace(space.with_axis("dims", values=dims, sized=()), grid=grid)
