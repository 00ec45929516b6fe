"""The LSTM suite's axes and named cases."""

from ...planning.axes import Axis, Grid, Space

# Steps T, input size I and hidden size H.
SHAPES = {
    "short": (7, 3, 6),
    "one-step": (1, 3, 6),
    "wide-input": (7, 11, 6),
    "long": (130, 3, 6),
    "square": (5, 5, 5),
    "large-hidden": (7, 20, 72),
    "hidden-over-block": (3, 4, 136),
}

# Each of T, I and H is one, a few, on a block or off a block.
SIZED_SHAPES = {
    f"{'one-step' if T == 1 else 'long' if T > 100 else 'large-hidden' if H > 6 else 'short'}"
    f"-{T}x{I}x{H}": (T, I, H)
    for T in (1, 4, 200)
    for I in (1, 64, 100)
    for H in (1, 32, 136)
}
CLASSES = {name: tuple(map(str, sizes)) for name, sizes in SIZED_SHAPES.items()}
SIZED_SHAPES |= {"long-128x3x8": (128, 3, 8), "large-hidden-2x8x256": (2, 8, 256)}
BATCHES = {"batch-of-one": 1, "batched": 5, "batched-on-block": 32, "batched-many": 520}

# A case for each size, which looks for the function's own thresholds.
SWEPT = tuple(f"paths-{letter}" for letter in "BTIH")

# Layers and directions.
LAYERS = {
    "single": (1, 1),
    "stacked-deep": (2, 1),
    "stacked-bidi": (1, 2),
    "stacked-both": (2, 2),
    "stacked-one": (1, 1),
    "stacked-three": (3, 1),
    "stacked-both-three": (3, 2),
}

AXES = (
    Axis("dtype", "core", ("float32", "bfloat16", "float16")),
    Axis("shape", "core", tuple(SHAPES)[:3], rare=tuple(SHAPES)[3:], sized=tuple(SIZED_SHAPES)),
    Axis("state", "core", ("random-state", "zero-state")),
    Axis("layers", "core", tuple(LAYERS)[:4], rare=tuple(LAYERS)[4:]),
    Axis("padding", "masks", ("no-padding", "lengths", "mask-right", "mask-left", "mask-holes")),
    Axis("reverse", "masks", ("forward", "reverse"), rare=("explicit-forward",)),
    Axis("batch", "transforms", ("batched", "batch-of-one"), sized=tuple(BATCHES)[2:]),
    Axis(
        "transform",
        "transforms",
        ("jit", "vmap-all", "vmap-data", "vmap-grad", "remat"),
        rare=("eager", "jvp"),
    ),
    Axis(
        "data",
        "edges",
        ("ordinary",),
        rare=(
            "zero-length",
            "large-cell",
            "saturated",
            "slow-forget",
            "counting",
            "huge-padding",
            "weak-state",
            "nan-neighbour",
            "repeated",
            *SWEPT,
        ),
    ),
)

NAMED = {
    "core": ("square", "large-hidden", "stacked-one", "stacked-three"),
    "masks": (
        "lengths+reverse",
        "mask-right+reverse",
        "mask-holes+reverse",
        "lengths+stacked-both",
    ),
    "transforms": (
        "eager+?mask-right",
        "jvp",
        # With one step all lengths are 1, so a row of pairs may hold this pair and not test it.
        "lengths+vmap-data|vmap-all",
    ),
    "edges": (
        "lengths+zero-length",
        "lengths+reverse+zero-length",
        "mask-right+zero-length",
        "large-cell",
        "saturated",
        "long+slow-forget",
        "long+lengths|mask-right+?reverse+slow-forget",
        "explicit-forward",
        "float32+weak-state",
        "lengths+stacked-both|stacked-bidi+zero-length",
        "long+float16+counting",
        # Sizes at which a kernel takes another path, and inputs that break a common assumption.
        "hidden-over-block",
        "stacked-both-three",
        "one-step+lengths|mask-right+zero-length",
        "float16+lengths|mask-right+huge-padding",
        # Sizes that are too costly to be paired in the grid below.
        *SWEPT,
        "long-128x3x8+batched-many+?bfloat16|float16",  # B x T is past 65,536.
        "large-hidden-2x8x256+?float16|bfloat16",
        "?lengths|mask-right+repeated",
    ),
}

GRID = Grid(
    values={
        "shape": tuple(CLASSES),
        "batch": ("batch-of-one", "batched-on-block", "batched-many"),
        "dtype": ("bfloat16", "float16"),
        "padding": ("no-padding", "lengths"),
        "reverse": ("forward", "reverse"),
    },
    classes=CLASSES,
    costly=("shape", "batch"),
)

# The programs in which a `paths` case looks. A path may exist for one dtype or one option alone.
VARIANTS = (
    *("", "bfloat16", "float16", "one-step", "batch-of-one", "lengths", "mask-right", "reverse"),
    *(f"?{dtype}+?lengths|mask-right+?reverse" for dtype in ("float16", "bfloat16")),
)

INPUTS = {
    "nan-neighbour": "batched",
    "large-cell": "!zero-state",
    "saturated": "",
    "slow-forget": "",
    "counting": "",
    "zero-length": "!no-padding+batched",
    "huge-padding": "!no-padding",
}

SPACE = Space(
    axes=AXES,
    named=NAMED,
    large=("?long+?lengths", "?large-hidden"),
    inputs=INPUTS,
    grid=GRID,
    forbidden=(
        "stacked+reverse|explicit-forward",  # The stacked form has `bidirectional` instead.
        "one-step+mask-left|mask-holes",  # One step leaves no room for them.
        # Values that only vary another option's array.
        "zero-length|huge-padding+no-padding",
        "large-cell+zero-state",
        "weak-state+!float32",
        "repeated+vmap",
    ),
    leading=(
        "lengths+stacked-both|stacked-bidi+zero-length",
        "long+lengths|mask-right+?reverse+slow-forget",
        "mask-holes+reverse",
        "long+float16+counting",
        "mask-right+zero-length",
        "large-cell",
        "vmap-grad",
        "one-step",
        "saturated",
        "square",
        "bfloat16",
        "lengths+zero-length",
        "mask-left",
    ),
)
