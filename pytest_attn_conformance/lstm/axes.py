"""The LSTM suite's axes and named cases. docs/lstm.md explains each value."""

from ..planning.axes import Axis, Space, Tier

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

BASE = Tier(
    axes=(
        Axis("dtype", "core", ("float32", "bfloat16", "float16")),
        Axis("shape", "core", tuple(SHAPES)[:3], rare=tuple(SHAPES)[3:]),
        Axis("state", "core", ("random-state", "zero-state")),
        Axis("layers", "core", tuple(LAYERS)[:4], rare=tuple(LAYERS)[4:]),
        Axis(
            "padding", "masks", ("no-padding", "lengths", "mask-right", "mask-left", "mask-holes")
        ),
        Axis("reverse", "masks", ("forward", "reverse"), rare=("explicit-forward",)),
        Axis("batch", "transforms", ("batched", "batch-of-one")),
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
            ),
        ),
    ),
    named={
        "core": ("square", "large-hidden", "stacked-one", "stacked-three"),
        "masks": (
            "lengths+reverse",
            "mask-right+reverse",
            "mask-holes+reverse",
            "lengths+stacked-both",
        ),
        "transforms": ("eager+?mask-right", "jvp"),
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
        ),
    },
)

# Hard inputs that combine the values of the earlier tier.
COMBINED = Tier(
    named={
        # With one step all lengths are 1, so a row of pairs may hold this pair and not test it.
        "transforms": ("lengths+vmap-data|vmap-all",),
        "edges": ("lengths+stacked-both|stacked-bidi+zero-length", "long+float16+counting"),
    },
)

# Sizes at which a kernel takes another path, and inputs that break a common assumption.
PATHS = Tier(
    named={
        "edges": (
            "hidden-over-block",
            "stacked-both-three",
            "one-step+lengths|mask-right+zero-length",
            "float16+lengths|mask-right+huge-padding",
        ),
    },
)

SPACE = Space(
    tiers=(BASE, COMBINED, PATHS),
    forbidden=(
        "stacked+reverse|explicit-forward",  # The stacked form has `bidirectional` instead.
        "one-step+mask-left|mask-holes",  # One step leaves no room for them.
        # Values that only vary another option's array.
        "zero-length|huge-padding+no-padding",
        "large-cell+zero-state",
        "weak-state+!float32",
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
