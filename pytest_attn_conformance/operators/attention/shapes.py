"""The lengths, head counts and head dims that attention's values stand for."""

from collections.abc import Iterable

# The shapes are named after the T x S matrix of logits.
SHAPES = {
    "wide": (10, 14),
    "tall": (14, 10),
    "square": (12, 12),
    "wide-decode": (1, 14),
    "square-blocks": (136, 136),
    "wide-odd": (7, 9),
    "tall-one-key": (10, 1),
    "wide-under-block": (63, 127),
    "wide-on-block": (128, 256),
    "tall-over-block": (257, 129),
    "square-over-block": (257, 257),
    "square-192": (192, 192),
    "wide-long": (8, 2048),
    "tall-long": (2048, 8),
    "square-long": (512, 512),
    "wide-decode-long": (1, 1031),  # Enough keys to be split, and a prime: no split is even.
    "wide-few": (4, 22),
    "wide-over-block": (129, 257),
    "square-equal": (6, 6),  # B and N are 6 too, so a wrapper cannot tell axes by their size.
}


def shape_name(T: int, S: int) -> str:
    """It begins with the name of the nearest shape above, so that patterns for that one hold."""
    family = "square" if T == S else "wide" if T < S else "tall"
    if T == 1 < S:
        family = "wide-decode"
    if S == 1 < T:
        family = "tall-one-key"
    elif max(T, S) > 1000:
        family += "-long"
    elif max(T, S) > 128 and T > 1:
        family += "-over-block" if T % 128 or S % 128 or family != "wide" else "-on-block"
    elif family == "wide" and (T % 2 or S % 2):
        family += "-odd"
    return f"{family}-{T}x{S}"


# By the class of T and of S, shapes on both sides of a tile. Nobody decodes over few keys.
# A part block is a whole number of small tiles, but not of large ones.
# Five or six bfloat16 keys, repeated for a group of heads, can crash jax 0.12.1's CPU compiler.
SHAPES_BY_CLASS = {
    ("one", "on-block"): ((1, 512), (1, 256)),
    ("one", "part-block"): ((1, 288), (1, 320)),
    ("one", "off-block"): ((1, 300), (1, 257), (1, 511)),
    ("one", "long"): ((1, 1024), (1, 8200), (1, 2049)),
    ("few", "few"): ((8, 8), (16, 33)),
    ("few", "on-block"): ((2, 256), (8, 128)),
    ("few", "part-block"): ((4, 96), (16, 192)),
    ("few", "off-block"): ((4, 129), (16, 777), (3, 255)),
    ("few", "long"): ((2, 1025), (5, 4096), (8, 2047)),
    ("on-block", "few"): ((128, 8), (64, 33)),
    ("on-block", "on-block"): ((128, 128), (256, 256), (64, 512)),
    ("on-block", "part-block"): ((128, 96), (192, 192)),
    ("on-block", "off-block"): ((128, 127), (128, 334)),
    ("on-block", "long"): ((64, 1024), (128, 2560)),
    ("off-block", "few"): ((65, 17), (200, 3)),
    ("off-block", "on-block"): ((129, 128), (100, 384)),
    ("off-block", "part-block"): ((100, 96), (97, 320)),
    ("off-block", "off-block"): ((65, 65), (333, 333), (127, 129), (257, 193)),
    ("off-block", "long"): ((33, 1100), (70, 3001)),
}
SHAPE_CLASSES = {
    shape_name(*shape): classes for classes, shapes in SHAPES_BY_CLASS.items() for shape in shapes
}
OTHER_SHAPES = (
    *((1, 4), (64, 1), (1152, 1152)),
    *((1, 33000), (4, 20000), (16, 33000), (128, 16512), (33000, 6)),
)
SIZED_SHAPES = {
    shape_name(*shape): shape
    for shapes in (*SHAPES_BY_CLASS.values(), OTHER_SHAPES)
    for shape in shapes
}

# Query heads N and key heads K.
HEADS = {"mha": (6, 6), "gqa": (6, 2), "mqa": (6, 1), "gqa-many": (18, 2)}
HEADS |= {"mha-one": (1, 1), "gqa-odd": (14, 2), "mqa-large": (48, 1)}
HEADS |= {"gqa-4x2": (4, 2), "gqa-8x2": (8, 2), "gqa-odd-10x2": (10, 2), "gqa-12x2": (12, 2)}
HEADS |= {"gqa-16x2": (16, 2), "gqa-many-24x2": (24, 2), "gqa-many-32x2": (32, 2)}
# The groups that models have. A kernel packs a group's heads into a tile, or pads them.
HEAD_CLASSES = {
    "mha-one": ("no group",),
    **dict.fromkeys(("gqa-4x2", "gqa-8x2"), ("2 or 4",)),
    **dict.fromkeys(("gqa", "gqa-odd", "gqa-odd-10x2", "gqa-12x2", "gqa-many-24x2"), ("uneven",)),
    **dict.fromkeys(("gqa-16x2", "mqa-large", "gqa-many-32x2"), ("8 or more",)),
}

SERVED_HEAD_DIMS = (64, 80, 96, 128, 192, 256)
# With a rotary part that values lack, as in DeepSeek's 192 and 128.
NEXT_VALUE_DIM = {96: 64, 128: 96, 192: 128}


def with_value_dims(head_dims: Iterable[int]) -> tuple[str, ...]:
    """For the grid of sizes."""
    return tuple(
        f"head-dim-{H}{value_dim}"
        for H in head_dims
        for value_dim in ("", *["+value-dim-smaller-next"] * (H in NEXT_VALUE_DIM))
    )
