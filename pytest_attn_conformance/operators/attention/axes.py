"""The attention suite's axes and named cases."""

from functools import partial

from ...planning.axes import Axis, Grid, Space
from .shapes import (
    HEAD_CLASSES,
    HEADS,
    SERVED_HEAD_DIMS,
    SHAPE_CLASSES,
    SHAPES,
    SIZED_SHAPES,
    with_value_dims,
)

HALF, FLOAT16 = "bfloat16|float16", "float16|bfloat16"
RESTRICTED = "?mask-full+?causal+?q-lengths+?kv-lengths+?window-both|window-left"
EVERYTHING = f"?scale-custom+?bias-full+{RESTRICTED}+?residual+?gqa"
LONG_DECODE = "wide-decode-long|wide-few+?gqa-many+?kv-lengths+?residual"

# The axes of [B,N,T,S] that a bias or a mask has; "1" is an axis that broadcasts.
FORMS = {
    "full": "BNTS",
    "shared": "1NTS",
    "per-example": "B1TS",
    "keys": "B11S",
    "2d": "TS",
    "3d": "NTS",
    "1d": "S",
    "rows": "B1T1",
    "float32": "BNTS",
}

WINDOWS = {
    "window-both": (3, 2),
    "window-left": (3, 0),
    "window-int": 2,
    "window-zero": 0,
    "window-right": (0, 3),
    "window-large": (70, 33),
    "window-large-edge": (129, 129),  # It touches the outermost blocks by one key.
    "window-left-long": (130, 0),  # Longer than the keys of a tall shape, yet it hides some.
}

SCALES = {"scale-custom": 0.37, "scale-one": 1.0, "scale-zero": 0.0, "scale-negative": -0.37}

# Within a small shape, across tiles, and on their edges.
CHUNKS = {f"attention_chunk-{size}": size for size in (6, 96, 128)}
variant = partial(Axis, optional=True)
BY_POSITION = (
    variant("alibi_slopes", "core", ("no-alibi_slopes", "alibi_slopes")),
    variant("attention_chunk", "masks", ("no-attention_chunk", *[*CHUNKS][:2]), (*CHUNKS,)[2:]),
)
WITH_SIZES = {
    "alibi_slopes": ("no-alibi_slopes", "alibi_slopes"),
    "attention_chunk": ("no-attention_chunk", "attention_chunk-96"),
}

# A case for each size, which looks for the function's own thresholds. G is the group size N / K.
SWEPT = tuple(f"paths-{letter}" for letter in "BTSNGH")

# Ways to share the rows of the packed layout among its sequences.
PACKINGS = (
    *("unpadded", "longest-first", "longest-last", "equal-sequences", "one-token-sequences"),
    "keyless-sequence",
)

AXES = (
    Axis("dtype", "core", ("float32", "bfloat16", "float16")),
    Axis("shape", "core", tuple(SHAPES)[:5], rare=tuple(SHAPES)[5:], sized=tuple(SIZED_SHAPES)),
    Axis(
        "head_dim",
        "core",
        ("head-dim-32", "head-dim-24", "head-dim-128"),
        rare=("head-dim-256",),
        sized=tuple(f"head-dim-{H}" for H in (64, 80, 96, 160, 192)),
    ),
    Axis("scale", "core", ("no-scale", "scale-custom"), rare=tuple(SCALES)[1:]),
    Axis(
        "bias",
        "core",
        ("no-bias", "bias-full", "bias-shared", "bias-per-example", "bias-keys", "bias-2d"),
        rare=("bias-3d", "bias-1d", "bias-float32"),
    ),
    Axis(
        "mask",
        "masks",
        ("no-mask", "mask-full", "mask-per-example", "mask-keys", "mask-2d"),
        rare=("mask-shared", "mask-3d", "mask-rows"),
    ),
    Axis("causal", "masks", ("no-causal", "causal"), rare=("explicit-not-causal",)),
    Axis("q_lengths", "masks", ("no-q-lengths", "q-lengths")),
    Axis("kv_lengths", "masks", ("no-kv-lengths", "kv-lengths")),
    Axis("window", "masks", ("no-window", *tuple(WINDOWS)[:3]), rare=tuple(WINDOWS)[3:]),
    Axis("residual", "core", ("no-residual", "residual")),
    Axis("heads", "transforms", ("mha", "gqa", "mqa"), rare=("gqa-many",), sized=tuple(HEADS)[4:]),
    Axis("batch", "transforms", ("batched", "batch-of-one", "unbatched"), sized=("batched-many",)),
    Axis(
        "transform",
        "transforms",
        (
            "jit",
            "vmap-all",
            "vmap-query",
            "vmap-grad",
            "remat",
            "sharded-batch",
            "sharded-heads",
        ),
        rare=("eager", "vmap-axis-1", "vmap-nested", "vmap-options", "jvp"),
        sized=("sharded-sequence",),
    ),
    Axis(
        "data",
        "edges",
        ("ordinary",),
        rare=(
            *("low-logits", "low-logits-extreme", "high-logits", "peaked-logits", "same-sign"),
            *("huge-bias", "infinite-bias", "left-padding", "tiled-mask", "block-lengths"),
            *("empty-row", "emptied-row", "zero-length"),
            *("opposed-bias", "overflow", "scattered-ids", "crossed-ids"),
            *("weak-all", "weak-query", "weak-bias", "nan-padding", "memory"),
            *("high-logits-extreme", "peaked-logits-few", "peaked-logits-few-extreme"),
            *("huge-logits", "huge-logits-extreme", "lowest-bias", "right-padding"),
            *("nan-neighbour", "repeated"),
            *SWEPT,
            *PACKINGS,
        ),
    ),
    # Beyond jax.nn.dot_product_attention.
    Axis(
        "value_dim",
        "core",
        ("no-value-dim", "value-dim-smaller", "value-dim-larger"),
        sized=("value-dim-smaller-next",),
    ),
    Axis(
        "position",
        "masks",
        ("top-left", "bottom-right", "query-offset"),
        rare=("query-offset-negative",),
    ),
    Axis("segments", "masks", ("no-segments", "segments")),
    Axis("softcap", "core", ("no-softcap", "softcap"), rare=("softcap-large",)),
    Axis("sinks", "core", ("no-sinks", "sinks")),
    Axis("dropout", "core", ("no-dropout", "dropout"), rare=("dropout-zero", "dropout-rare")),
    *BY_POSITION,
)

# The axes that a sharded case splits, of which an array's last counts, and into how many parts.
SHARDINGS = {"sharded-batch": ("B", 2), "sharded-heads": ("NK", 2), "sharded-sequence": ("ST", 4)}

# For ring and context-parallel attention.
SPLIT_SEQUENCES = (
    "sharded-sequence+?square",
    "sharded-sequence+?square+causal",
    "sharded-sequence+?square+?causal+segments",
    f"sharded-sequence+?{HALF}+?scale-custom+?bias-full+?mask-full+?kv-lengths"
    "+?window-both|window-left+?residual+?gqa",
)

# For the smoke level, where they would otherwise meet no other option.
WITH_VARIANTS = tuple(
    f"{value}+?causal+?bottom-right+?{HALF}+?gqa+?residual"
    for value in ("alibi_slopes", "attention_chunk-6")
)

NAMED = {
    "core": (
        "scale-one",
        "bias-3d",
        "bias-1d",
        "softcap+bias-full",
        "sinks+residual",
    ),
    "masks": (
        "mask-shared",
        "mask-3d",
        "mask-rows",
        "window-right",
        "bias-full+mask-full",
        "causal+tall",
        "causal+window-both|window-left",
        "causal+?window-both|window-left+?q-lengths+kv-lengths",
        EVERYTHING,
        "bottom-right+tall",
        "query-offset+window-both|window-left",
        "segments+causal",
        "softcap+causal",
        # Rows of pairs hold these pairs too, but often beside an option that hides one value.
        f"wide-few+{HALF}+window-left",
        f"tall-over-block+?{FLOAT16}+causal+?q-lengths",
    ),
    "transforms": (
        "eager",
        "vmap-axis-1",
        "vmap-nested",
        "vmap-options+bias-full",
        "vmap-grad+bias-shared",
        "sharded-batch+bias-shared",
        "sharded-heads+bias-per-example|bias-2d",
        "jvp",
        f"jvp+{RESTRICTED}",
        "sinks+gqa",
        "dropout+remat",
        *SPLIT_SEQUENCES,
    ),
    "edges": (
        "wide-odd",
        "tall-one-key",
        "wide-under-block+?kv-lengths",
        "wide-on-block+?causal+?gqa",
        "tall-over-block|square-over-block+?causal",
        # Many a tiled kernel serves only half precision, so tiles meet the hard inputs there.
        f"square-over-block|square-blocks+?{FLOAT16}+window-large+?sinks",
        f"square-blocks+?{FLOAT16}+window-both|window-left",
        f"square-192|square-blocks+?{FLOAT16}+?mask-full+low-logits",
        "square-192|square-blocks+mask-full|mask-2d+left-padding",
        "square-blocks+float32+peaked-logits",
        "square-blocks+bias-full+infinite-bias",
        f"wide-long|square-long+{HALF}+same-sign",
        f"tall-long|square-long+{HALF}+same-sign",
        "low-logits",
        "high-logits",
        "high-logits+residual",
        "bias-full+huge-bias",
        f"bias-float32+{HALF}",
        f"bias-float32+{HALF}+mask-full",
        "scale-zero",
        "scale-negative+?causal",
        "window-zero",
        "explicit-not-causal",
        "mask-full|mask-2d+empty-row",
        "mask-full|mask-2d+causal+emptied-row",
        "kv-lengths+zero-length",
        "q-lengths+zero-length",
        "float32+weak-all",
        "float32+weak-query",
        f"bias-full+?{HALF}+weak-bias",
        "memory",
        "dropout-zero",
        "softcap+high-logits",
        "sinks+low-logits",
        "sinks+high-logits",
        "sinks+mask-full+empty-row",
        "segments+square-blocks",
        "bottom-right+wide-on-block",
        "kv-lengths+nan-padding",
        "q-lengths+nan-padding",
        f"{HALF}+high-logits",
        f"square-long+{HALF}+causal+?batch-of-one",
        "low-logits-extreme+?mask-full+?causal",
        "square-blocks+?q-lengths+kv-lengths+block-lengths",
        "square-192|square-blocks+mask-full|mask-2d+?causal+tiled-mask",
        "square-over-block+window-large-edge",
        "tall-over-block+window-left-long+?causal",
        "wide-decode+bottom-right+window-left|window-both+?kv-lengths+?gqa",
        "sinks+low-logits+residual",
        "square-blocks+dropout",
        # Under jit, a chip's compiler may skip a rounding that an eager call makes.
        f"bias-float32+{HALF}+eager",
        # Sizes at which a kernel takes another path, and inputs that break a common assumption.
        LONG_DECODE,
        f"wide-decode-long|wide-long+{HALF}+high-logits",
        "wide-few+causal+bottom-right",
        "tall-one-key+sinks+?residual",
        "wide-over-block|square-over-block+?head-dim-256|head-dim-128+?causal+?mqa",
        "square-equal+?head-dim-128+?mask-per-example+?bias-3d|mask-3d"
        "+?scale-negative+?peaked-logits",
        "square-blocks+?opposed-bias+?window-right",
        "wide-decode-long|wide-long+float16+overflow",
        f"tall-long|square-long+{HALF}+bias-keys|bias-2d+same-sign+?gqa",
        f"square+?{HALF}+segments+scattered-ids",
        f"square+?{HALF}+segments+crossed-ids",
        "query-offset-negative",
        f"square-blocks+?{HALF}+dropout-rare",
        f"wide-long+bottom-right+?{HALF}",  # A few queries over a cached prefix.
        f"wide-decode-long+?{HALF}+mqa+value-dim-smaller+?residual",  # As over a latent cache.
        # Training and decoding as most models do them. The grid's rows all have some option.
        f"square-128x128+?{FLOAT16}+?head-dim-64+?gqa-4x2",
        f"square-192|square-blocks+?{HALF}+causal+dropout",
        f"wide-decode-long-1x1024+?{HALF}+?head-dim-128+?gqa-8x2+?batch-of-one",
        # Sizes that are too costly, or too degenerate, to be paired in the grid below.
        *SWEPT,
        f"wide-decode-long-1x33000+?{HALF}+?head-dim-64+mha-one+?batch-of-one",
        # A key's index is past 15 bits, in every array that has one.
        f"wide-long-16x33000+?{FLOAT16}+?head-dim-64+mha-one+?batch-of-one+?bias-keys+?mask-keys"
        "+?residual",
        f"tall-one-key-64x1+?{HALF}+?head-dim-160",
        f"tall-long-33000x6+?{HALF}+mha-one",  # B x T is past 65,536.
        f"square-long-1152x1152+?{HALF}+?head-dim-80+?causal+mha-one+?batch-of-one",
        "softcap-large+?bfloat16",
        "softcap-large+?float16",
        "batched+nan-neighbour",  # A slow interpreter runs only a case's own input.
        f"{EVERYTHING}+repeated",
        "wide-decode-long|wide-few+?kv-lengths+?residual+repeated",  # Its keys may be split.
        *WITH_VARIANTS,
        # Half precision cannot hold such positions.
        f"alibi_slopes+wide-decode-long|wide-long+?{HALF}+?causal+?bottom-right+?gqa",
        f"alibi_slopes+square-long+?{HALF}+?causal+?residual",
        "attention_chunk-128+square-over-block+?causal",
        f"attention_chunk-128+wide-decode-long|wide-long+?{HALF}+?causal+?bottom-right+?kv-lengths",
    ),
}
PREFIX_WHEN_ALWAYS_ALIGNED = f"wide-long+causal+?{HALF}"
HIDES_MOST_KEYS = "causal|window+wide+!bottom-right"
OFFSET_WITHOUT_USE = "query-offset+!causal+!window+!alibi_slopes+!attention_chunk"

GRID = Grid(
    values={
        "shape": tuple(SHAPE_CLASSES),
        "head_dim": with_value_dims(SERVED_HEAD_DIMS),
        "heads": tuple(HEAD_CLASSES),
        "batch": ("batch-of-one", "batched", "batched-many"),
        "dtype": ("bfloat16", "float16"),
        "bias": ("no-bias", "bias-shared"),
        "mask": ("no-mask", "mask-per-example"),
        "causal": ("no-causal", "causal", "causal+bottom-right"),
        "kv_lengths": ("no-kv-lengths", "kv-lengths"),
        "window": ("no-window", "window-left-long", "window-large"),
        "residual": ("no-residual", "residual"),
        "softcap": ("no-softcap", "softcap"),
        "sinks": ("no-sinks", "sinks"),
        **WITH_SIZES,
    },
    more={
        "dtype": ("float32",),
        "q_lengths": ("no-q-lengths", "q-lengths"),
        "segments": ("no-segments", "segments"),
        "dropout": ("no-dropout", "dropout"),
    },
    classes={
        **SHAPE_CLASSES,
        **HEAD_CLASSES,
        **dict.fromkeys(("window-left-long", "window-large"), ("window",)),
    },
    # A pair counts only where both values show.
    forbidden=(
        HIDES_MOST_KEYS,
        "batch-of-one+bias|q-lengths|kv-lengths",  # With one example none is shared or differs.
        "dropout+wide-long|wide-decode-long",  # Its mask is read back a few keys at a time.
    ),
    costly=("shape", "head_dim", "heads", "batch"),
)

# The programs in which a `paths` case looks. A path may exist for one dtype or one option alone.
# The last two hold many options, and are checked beside every threshold.
VARIANTS = (
    *("", "bfloat16", "float16"),
    *(
        f"{option}+?{HALF}"
        for option in (
            *("wide-decode", "gqa", "mqa", "batch-of-one", "scale-custom", "bias-shared"),
            *("mask-per-example|mask-2d", "causal", "kv-lengths+?q-lengths", "window-left"),
            *("residual", "segments", "softcap", "sinks", "alibi_slopes", "attention_chunk-96"),
        )
    ),
    *(f"?{dtype}+?softcap+?sinks+{EVERYTHING}" for dtype in ("float32", "float16", "bfloat16")),
    # A causal mask or a window would hide most of a long row.
    f"?wide-decode+?{HALF}+?scale-custom+?bias-full+?mask-full+?kv-lengths+?residual+?gqa"
    "+?softcap+?sinks",
)

LENGTHS = "q-lengths|kv-lengths"
INPUTS = {
    # It comes first, so that each of the others follows a call with NaN.
    "nan-neighbour": "batched+!dropout",
    "low-logits": "",
    "low-logits-extreme": "",
    "overflow": "",
    "high-logits": "",
    "high-logits-extreme": "",
    "peaked-logits": "float32",  # In half precision, a rounded scaled query would move them.
    "peaked-logits-few": "",
    "peaked-logits-few-extreme": "",
    "huge-logits": "",
    "huge-logits-extreme": "!float16",
    "same-sign": "",
    "huge-bias": "bias",
    "infinite-bias": "bias",
    "lowest-bias": "bias",
    "opposed-bias": "bias+float32",
    "left-padding": "mask+!mask-rows",
    "right-padding": "mask+!mask-rows",
    "tiled-mask": "mask",
    "empty-row": "mask",
    "emptied-row": "mask+causal",
    "zero-length": f"{LENGTHS}+batched",
    "block-lengths": LENGTHS,
    "nan-padding": LENGTHS,
    "scattered-ids": "segments",
    "crossed-ids": "segments",
}

# Autocast rounds the logits to half precision, where these inputs leave them no digit.
NOT_UNDER_AUTOCAST = tuple(
    f"autocast+{inputs}"
    for inputs in (
        "|".join(name for name in INPUTS if name.endswith("-extreme")),
        *("float16+huge-logits", "bfloat16+huge-bias", "bias+same-sign"),
    )
)

SPACE = Space(
    axes=AXES,
    named=NAMED,
    large=(
        "?square-blocks",
        "?square-long-1152x1152|wide-decode-long+?causal+?mha-one+?batch-of-one",
    ),
    always=WITH_VARIANTS,
    uncertain=("sharded", "dropout"),
    inputs=INPUTS,
    declined=NOT_UNDER_AUTOCAST,
    harder_than={"overflow": "low-logits-extreme", "lowest-bias": "infinite-bias"},
    grid=GRID,
    # A function that refuses 256, or 24, has a limit that these are past too.
    like={f"head-dim-{H}": f"head-dim-{256 if H > 128 else 24}" for H in range(8, 256, 8)}
    | {f"head-dim-{H}": f"head-dim-{H}" for H in (32, 64, 128)},
    forbidden=(
        "unbatched+q-lengths|kv-lengths",  # The contract gives lengths no shape without B.
        "sharded-batch+unbatched|batch-of-one",
        "sharded-heads+mqa",
        "sharded-sequence+wide-decode",
        "bottom-right+!causal",
        OFFSET_WITHOUT_USE,
        # Values that only vary another option's array.
        "bias-float32+float32",
        "huge-bias|infinite-bias|opposed-bias|weak-bias+!bias-full",
        "left-padding|tiled-mask|empty-row|emptied-row+!mask",
        "emptied-row+!causal",
        "zero-length|block-lengths|nan-padding+!q-lengths+!kv-lengths",
        "weak-all|weak-query|peaked-logits|opposed-bias+!float32",
        "scattered-ids|crossed-ids+!segments",
        "vmap-options+!bias+!mask",
        "nan-neighbour+dropout|unbatched|batch-of-one",
        "repeated+vmap",
    ),
    hiding=(
        "batch-of-one+q-lengths|kv-lengths",  # With one example, no two lengths differ.
        "wide-decode+bottom-right|query-offset",  # Causal shows most on a query at position 0.
        "attention_chunk-96+!square-blocks",
        "alibi_slopes|attention_chunk+wide-decode",
    ),
    leading=(
        EVERYTHING,
        LONG_DECODE,
        "square-blocks+dropout",
        "square-over-block+window-large-edge",
        "softcap+bias-full",
        f"bias-float32+{HALF}+mask-full",
        "segments+square-blocks",
        "low-logits-extreme+?mask-full+?causal",
        "wide-decode+bottom-right+window-left|window-both+?kv-lengths+?gqa",
        "square-192|square-blocks+mask-full|mask-2d+?causal+tiled-mask",
        "sinks+residual",
        "vmap-grad+bias-shared",
        "kv-lengths+zero-length",
        f"wide-long|square-long+{HALF}+same-sign",
        "tall-over-block|square-over-block+?causal",
        f"{HALF}+high-logits",
        "unbatched",
        "square-blocks+bias-full+infinite-bias",
        "window-both",
        "scale-zero",
    ),
)
