"""The paged suite's axes, named cases and inputs."""

from dataclasses import replace

from ...planning.axes import Axis, Grid, Space
from ..attention import axes as dense
from ..attention import shapes

HALF, FLOAT16 = dense.HALF, dense.FLOAT16
QUANTISED = "int8|float8"
EVERYTHING = "?scale-custom+?window-long+?softcap+?sinks+?residual+?gqa"

# B sequences, Q query rows, and the keys S that a table has room for. In a decode shape Q = B.
SHAPES = {
    "ragged": (7, 44, 150),
    "decode": (7, 7, 150),
    "ragged-long": (4, 200, 700),
    "decode-long": (4, 4, 2100),
}


def shape_name(B: int, Q: int, S: int) -> str:
    family = ("decode" if Q == B else "ragged") + ("-long" if S > 600 else "-many" * (B > 32))
    return f"{family}-{B}x{Q}x{S}"


IN_THE_GRID = ((1, 1, 300), (130, 130, 100), (3, 3, 8200), (5, 18, 1100), (40, 100, 40))
OTHERS = ((2, 2, 33000), (300, 300, 20), (1, 130, 300), (2, 1100, 1200), (3, 40, 4200))
SIZED_SHAPES = {shape_name(*shape): shape for shape in (*IN_THE_GRID, *OTHERS)}

# Query heads N and key heads K. The cache is most of a call, so K is small.
HEADS = {"mha": (2, 2), "gqa": (8, 2), "mqa": (6, 1)}
HEADS |= {"mha-one": (1, 1), "gqa-odd": (21, 3), "gqa-many": (36, 2), "mqa-large": (40, 1)}
HEAD_CLASSES = {
    "mha-one": ("no group",),
    **dict.fromkeys(("gqa-4x2", "gqa"), ("2 or 4",)),
    **dict.fromkeys(("gqa-odd-10x2", "gqa-odd", "gqa-12x2", "gqa-many-24x2"), ("uneven",)),
    **dict.fromkeys(("gqa-16x2", "gqa-many", "mqa-large", "gqa-many-32x2"), ("8 or more",)),
}
HEADS |= {name: shapes.HEADS[name] for name in HEAD_CLASSES if name not in HEADS}

WINDOWS = {
    "window-short": 5,
    "window-long": 70,
    "window-zero": 0,
    "window-block": 127,  # With the query's own key, that is one block.
    "window-far": 1030,
}

SCALES = ("no-scales", "scales-tensor", "scales-head", "scales-token", "scales-static")

# The width W of a tree mask, which is the most queries that a sequence then has.
TREES = {"tree_mask-few": 4, "tree_mask-many": 70, "tree_mask-shared": 20}
# The indices I of a row. Many a kernel takes only whole tiles of them.
INDICES = {
    "key_indices-packed": 128,
    "key_indices-holes": 256,
    "key_indices-empty": 128,
    "key_indices-odd": 21,
    "key_indices-packed-long": 2048,
    "key_indices-holes-long": 2048,
}

SWEPT = tuple(f"paths-{letter}" for letter in "BQSLGH")

RANDOM = tuple(f"random-batch-{n}" for n in range(1, 5))
SMALL = "!ragged-long|decode-long|ragged-many|decode-many|decode-1x1x300|ragged-1x130x300"
# Each with the pattern of the cases that it applies to.
LAYOUTS = {
    "only-decode": "ragged",
    "only-prompts": "ragged",
    "only-chunks": "ragged",
    "only-drafts": "ragged",
    "only-drafts-uneven": f"ragged+{SMALL}",
    "one-long-prompt": "ragged",
    "short-beside-long": "",
    "equal-lengths": SMALL,
    "block-lengths": "",
    "lengths-at-the-window": "window",
    "last-page-full": "",
    "last-page-one": "",
    "last-page-short": SMALL,
    "empty-sequences": "",
    "empty-sequences-last": SMALL,
    "empty-sequences-cached": SMALL,
    "empty-sequences-only": f"write+{SMALL}",
    "shared-prefix": "",
    "shared-prefix-all": SMALL,
    "pages-in-order": SMALL,
    "pages-nearly-in-order": SMALL,
    "negative-entries": SMALL,
    **dict.fromkeys(RANDOM, SMALL),
}
# It comes first, so that each of the others follows a call with NaN. int8 cannot store one.
NAN_NEIGHBOUR = {"nan-neighbour": "read-only|plain-cache"}
# Rounded to half precision, a key times its scale would leave such logits no digit.
EXACT_KEYS = "plain-cache|float32"
NUMBERS = {
    "low-logits": SMALL,
    "low-logits-extreme": EXACT_KEYS,
    "overflow": EXACT_KEYS,
    "high-logits": "",
    "high-logits-extreme": f"{EXACT_KEYS}+{SMALL}",
    "peaked-logits": "float32",
    "peaked-logits-few": "",
    "peaked-logits-few-extreme": f"{EXACT_KEYS}+{SMALL}",
    "huge-logits": "plain-cache",
    "huge-logits-extreme": "plain-cache+!float16",
    "same-sign": "",
    "nan-padding": "",
    "nan-padding-short": SMALL,
    "large-scales": f"{QUANTISED}+!scales-static+{SMALL}",
    "saturating": f"write+{QUANTISED}+!scales-static+{SMALL}",
}

# What models are served with, where a kernel has its most tuned paths. A window would hide most of
# a long sequence, and the pairs alone would leave few cases with a plain cache.
SERVING = tuple(
    f"{shape}+?{dtype}+?gqa+{options}"
    for shape, dtype, options in (
        ("decode", FLOAT16, "?window-short"),
        ("decode", HALF, f"{EVERYTHING}+?write"),
        ("decode-long", FLOAT16, "?head-dim-128"),
        ("decode-long", HALF, "?head-dim-64+?softcap+?sinks+?residual"),
        ("decode-long", HALF, "window-short+?residual"),  # Most splits of the keys are empty.
        ("decode-long", HALF, "?head-dim-128+float8|int8"),
        ("decode-long-3x3x8200", HALF, "?head-dim-64"),
        ("decode-many-130x130x100", HALF, "?window-long"),
        ("ragged-long", FLOAT16, "?head-dim-128"),
        ("ragged-long", HALF, f"?head-dim-64+{EVERYTHING}"),
        ("ragged-long", HALF, "?head-dim-64+float8|int8"),
    )
)
# Alone, each of these would leave the smoke level in float32, with no other option.
WITH_VARIANTS = (
    f"alibi_slopes+decode-long+?{HALF}+?gqa+?residual",
    f"not-causal+?{HALF}+?gqa+?residual+?page-7",
    f"tree_mask-many|tree_mask-shared+?{HALF}+?gqa+?window-short+?sinks",
    f"key_indices-holes|key_indices-packed+?{HALF}+?scale-custom+?gqa+?sinks+?residual",
    f"key_indices-empty+?{HALF}+?residual",
)
# Each cache dtype and form of scale may have a write of its own. The leading cases hold two more.
QUANTISED_WRITES = ("int8", "int8+scales-token", "float8+scales-head", "float8+scales-token")

AXES = (
    Axis("dtype", "core", ("float32", "bfloat16", "float16")),
    Axis("shape", "core", tuple(SHAPES), sized=tuple(SIZED_SHAPES)),
    Axis(
        "page",
        "core",
        ("page-16", "page-1", "page-7", "page-256"),
        sized=("page-32", "page-64", "page-128", "page-400"),
    ),
    Axis(
        "head_dim",
        "core",
        ("head-dim-32", "head-dim-24", "head-dim-128"),
        sized=tuple(f"head-dim-{H}" for H in (64, 80, 96, 192, 256, 512)),
    ),
    Axis("heads", "core", tuple(HEADS)[:3], sized=tuple(HEADS)[3:]),
    Axis("scale", "core", ("no-scale", "scale-custom"), rare=tuple(dense.SCALES)[1:]),
    Axis("window", "masks", ("no-window", *tuple(WINDOWS)[:2]), rare=tuple(WINDOWS)[2:]),
    Axis("softcap", "core", ("no-softcap", "softcap"), rare=("softcap-large",)),
    Axis("sinks", "core", ("no-sinks", "sinks")),
    Axis("residual", "core", ("no-residual", "residual")),
    Axis("cache", "core", ("plain-cache", "int8", "float8")),
    Axis("scales", "core", SCALES),
    Axis("write", "core", ("read-only", "write")),
    Axis("transform", "transforms", ("jit",), rare=("eager",)),
    Axis(
        "data",
        "edges",
        ("ordinary",),
        rare=(*NAN_NEIGHBOUR, *LAYOUTS, *NUMBERS, "generation", "repeated", *SWEPT),
    ),
    replace(dense.SPACE.axis("value_dim"), optional=True),
    *dense.BY_POSITION,
    dense.variant("is_causal", "masks", ("past-only", "not-causal")),
    dense.variant("tree_mask", "masks", ("no-tree_mask", *TREES)),
    dense.variant("key_indices", "masks", ("no-key_indices", *[*INDICES][:4]), (*INDICES,)[4:]),
)

NAMED = {
    "masks": ("window-zero", f"window-block+?{HALF}+?decode-long+?page-64"),
    "transforms": ("eager+?write",),
    "edges": (
        f"?{HALF}+{EVERYTHING}+?{QUANTISED}+?scales-head+?write",
        f"decode+?{HALF}+{EVERYTHING}+?float8|int8+?write",
        "write+generation+?gqa",
        *SERVING,
        *(f"{cache}+write" for cache in QUANTISED_WRITES),
        "scale-zero",
        "scale-negative",
        f"?scale-one+softcap-large+?{HALF}+?decode",
        f"head-dim-512+?{HALF}+?mqa",
        f"decode-long-2x2x33000+?{HALF}+?page-1+mha-one+?write",  # Over 65,536 pages.
        f"decode-many-300x300x20+?{HALF}+?mha-one+?write",
        f"ragged-1x130x300+?{HALF}+?head-dim-64+?gqa-many",
        f"ragged-long-2x1100x1200+?{HALF}+mha-one+?write",
        f"ragged-long-3x40x4200|decode-long+?{HALF}+window-far+?mha-one",
        *SWEPT,
        f"?{HALF}+{EVERYTHING}+?write+repeated",
        f"decode-long+?{HALF}+?gqa+?residual+repeated",
        "nan-padding",  # A slow interpreter runs only a case's own input.
        *WITH_VARIANTS,
        f"attention_chunk-128+ragged-long|decode-long+?{HALF}+?page-64",
        f"tree_mask-many+ragged-long+?{HALF}+?gqa+one-long-prompt",
        f"tree_mask-few|tree_mask-shared+ragged-long-5x18x1100+?{HALF}+?gqa+only-drafts",
        f"key_indices-packed-long+decode-long-3x3x8200|decode-long+?{HALF}+?residual",
        f"key_indices-holes-long+ragged-long-5x18x1100|decode-long+?{HALF}+?residual",
        f"key_indices-empty+decode-long+?{HALF}+?residual",
    ),
}

GRID = Grid(
    values={
        "shape": tuple(shape_name(*shape) for shape in IN_THE_GRID),
        "page": ("page-16", "page-32", "page-64", "page-128", "page-400"),
        "head_dim": shapes.with_value_dims(shapes.SERVED_HEAD_DIMS),
        "heads": tuple(HEAD_CLASSES),
        "dtype": ("bfloat16", "float16"),
        "window": ("no-window", "window-long"),
        "softcap": ("no-softcap", "softcap"),
        "sinks": ("no-sinks", "sinks"),
        "residual": ("no-residual", "residual"),
        "cache": ("plain-cache", "int8", "float8"),
        "scales": SCALES[:2],
        "write": ("read-only", "write"),
        **dense.WITH_SIZES,
        "is_causal": ("past-only", "not-causal"),
        "tree_mask": ("no-tree_mask", "tree_mask-shared", "tree_mask-few"),
        "key_indices": ("no-key_indices", "key_indices-packed", "key_indices-holes"),
    },
    more={"dtype": ("float32",)},
    classes=HEAD_CLASSES | dict.fromkeys(TREES, ("tree",)) | dict.fromkeys(INDICES, ("indices",)),
    costly=("shape", "page", "head_dim", "heads"),
)

# The programs in which a `paths` case looks. The last two are checked beside every threshold.
VARIANTS = (
    *("", "bfloat16", "float16"),
    *(
        f"{option}+?{HALF}"
        for option in (
            *("decode", "gqa", "mqa", "scale-custom", "window-long", "softcap", "sinks"),
            *("residual", "int8", "float8", "write", "alibi_slopes", "attention_chunk-96"),
            *("not-causal", "tree_mask-few|tree_mask-shared", "key_indices-packed"),
        )
    ),
    *(f"?{shape}+?{HALF}+{EVERYTHING}+?{QUANTISED}+?write" for shape in ("ragged", "decode")),
)

SPACE = Space(
    axes=AXES,
    named=NAMED,
    always=("nan-padding", *WITH_VARIANTS),
    large=("?ragged-long|decode-long", "?decode-long+?window-long+?gqa"),
    declined=dense.NOT_UNDER_AUTOCAST,
    inputs=NAN_NEIGHBOUR | LAYOUTS | NUMBERS,
    grid=GRID,
    like={**dense.SPACE.like, "head-dim-512": "head-dim-256"},
    forbidden=(
        *(f"{QUANTISED}+no-scales", "plain-cache+scales", "generation+!write"),
        "not-causal+window",  # Libraries disagree on where such a window ends.
    ),
    hiding=("not-causal|tree_mask+decode", "not-causal+tree_mask"),
    leading=(
        f"?{HALF}+{EVERYTHING}+?{QUANTISED}+?scales-head+?write",
        f"decode+?{HALF}+{EVERYTHING}+?float8|int8+?write",
        *("decode-long", "ragged-long", "page-7", "page-256", "window-short"),
        "write+generation+?gqa",
        f"ragged-1x130x300+?{HALF}+?head-dim-64+?gqa-many",
        f"window-block+?{HALF}+?decode-long+?page-64",
        "scales-token",
    ),
)
