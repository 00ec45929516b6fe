"""The space that an attention function's declaration leaves."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ...planning.axes import Space
from . import packing
from .axes import (
    GRID,
    HIDES_MOST_KEYS,
    INPUTS,
    OFFSET_WITHOUT_USE,
    PACKINGS,
    PREFIX_WHEN_ALWAYS_ALIGNED,
    SPACE,
    SPLIT_SEQUENCES,
)
from .declaration import AttentionDeclaration, HeadsDeclaration
from .probing import with_options
from .shapes import HEADS, SHAPE_CLASSES, SHAPES, SIZED_SHAPES, with_value_dims
from .sizes import affordable, head_counts, head_family


def narrow(declaration: AttentionDeclaration) -> Space:
    unclaimed = {
        "wide-decode": not declaration.takes_one_query,
        "wide-odd|tall-one-key": declaration.seq_multiple > 1,
        "square-192": 192 % declaration.seq_multiple != 0,
        "wide-under-block": declaration.seq_multiple >= 32,
        "value-dim": not declaration.value_dim,
        "nan-padding": "nan-padding" not in declaration.strict,
        "huge-logits": "huge-logits" not in declaration.strict,
        # Nearly equal rows round their logits alike, which the bounds of dbias do not allow for.
        "bias+same-sign": "logits" in declaration.loose,
        "bottom-right": declaration.causal_alignment == "bottom-right",
        packing.MEANINGLESS if declaration.packed else "|".join(PACKINGS): True,
    }
    space = with_declared_heads(replace(SPACE, inputs=_inputs(declaration)), declaration)
    paired, forbidden = dict(space.grid.values), GRID.forbidden
    if declaration.decode_only:
        sized = tuple(shape for shape, (T, _) in SIZED_SHAPES.items() if T == 1)
        shapes = ("wide-decode", "wide-decode-long")
        space = space.with_axis("shape", values=shapes, rare=(), sized=sized)
    if declaration.packed:
        space = replace(space, like={**space.like, **packing.LIKE})
    if declaration.causal_alignment == "bottom-right":
        space = space.adding(edges=(PREFIX_WHEN_ALWAYS_ALIGNED,))
        forbidden = tuple(text for text in forbidden if text != HIDES_MOST_KEYS)
    if "sharded-sequence" in declaration.strict:
        space = _pairing_split_sequences(space)
    if declaration.seq_multiple >= 64:  # Rounded up, the other classes would repeat these.
        paired["shape"] = tuple(
            shape
            for shape, (queries, keys) in SHAPE_CLASSES.items()
            if queries in ("one", "on-block") and keys in ("on-block", "long")
        )
    space = with_options(space, declaration, min(SHAPES["wide"]), "square-blocks")
    offset = "+!".join(
        [OFFSET_WITHOUT_USE, *map(declaration.patterns.__getitem__, declaration.added)]
    )
    ruled_out = tuple(offset if text == OFFSET_WITHOUT_USE else text for text in space.forbidden)
    space = replace(space, forbidden=ruled_out)
    costs = partial(affordable, declaration)
    grid = replace(GRID, values=paired, forbidden=forbidden, affordable=costs)
    return replace(space, grid=grid).without(p for p, applies in unclaimed.items() if applies)


def with_declared_heads(space: Space, declaration: HeadsDeclaration) -> Space:
    """The declared head dims and head counts take the place of the space's own."""
    paired = dict(space.grid.values)
    if declaration.head_dims is not None:
        head_dims = tuple(f"head-dim-{size}" for size in dict.fromkeys(declaration.head_dims))
        space = replace(space.with_axis("head_dim", values=head_dims, rare=(), sized=()), like={})
        paired["head_dim"] = with_value_dims(dict.fromkeys(declaration.head_dims))
    if declaration.heads is not None:
        space = _with_heads(space, head_counts(declaration))
        paired["heads"] = tuple(head_counts(declaration))
    return replace(space, grid=replace(space.grid, values=paired))


def _with_heads(space: Space, counts: Mapping[str, tuple[int, int]]) -> Space:
    """The first of each family takes that family's place in the named cases."""
    first = {head_family(*pair): name for name, pair in reversed(list(counts.items()))}
    stand_ins = {name: first[name[:3]] for name in HEADS if name[:3] in first}
    stand_ins["mha-one"] = min(counts, key=counts.__getitem__)  # It keeps a long case cheap.
    uneven = [f"sharded-heads+{name}" for name, (_, K) in counts.items() if K % 2]
    space = space.with_axis("heads", values=tuple(counts), rare=(), sized=())
    stand_ins = {name: x for name, x in space.stand_ins.items() if x in space.axis_of} | stand_ins
    return replace(space, stand_ins=stand_ins, forbidden=(*space.forbidden, *uneven))


def _pairing_split_sequences(space: Space) -> Space:
    paired = space.axis("transform").values
    space = space.with_axis("transform", values=(*paired, "sharded-sequence"), sized=())
    return replace(space, leading=(*SPLIT_SEQUENCES, *space.leading))


def _inputs(declaration: AttentionDeclaration) -> dict[str, str]:
    limits: list[tuple[str, str]] = []
    if "logits" in declaration.loose:  # Rounded to these dtypes, such logits keep no digit.
        limits += [(name, "float32") for name in INPUTS if name.endswith("-extreme")]
        limits += [("huge-bias", "!bfloat16")]
    if declaration.softcap_after_bias:  # Then no bias can hide a key.
        limits += [("infinite-bias", "!softcap"), ("lowest-bias", "!softcap")]
    inputs = INPUTS | (packing.INPUTS if declaration.packed else {})
    for name, limit in limits:
        inputs[name] = f"{inputs[name]}+{limit}".lstrip("+")
    return inputs
