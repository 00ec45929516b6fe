"""The space that an attention function's declaration leaves."""

from dataclasses import replace
from functools import partial

from ..planning.axes import Space
from .axes import CLASSES, GRID, INPUTS, SPACE
from .declaration import AttentionDeclaration
from .sizes import affordable


def narrow(declaration: AttentionDeclaration) -> Space:
    unclaimed = {
        "wide-decode|wide-odd|tall-one-key": declaration.seq_multiple > 1,
        "square-192": 192 % declaration.seq_multiple != 0,
        "wide-under-block": declaration.seq_multiple >= 32,
        "value-dim": not declaration.value_dim,
        "nan-padding": "nan-padding" not in declaration.strict,
        "huge-logits": "huge-logits" not in declaration.strict,
        # Nearly equal rows round their logits alike, which the bounds of dbias do not allow for.
        "bias+same-sign": "logits" in declaration.loose,
        "bottom-right": declaration.causal_alignment == "bottom-right",
    }
    space, paired = replace(SPACE, inputs=_inputs(declaration)), dict(GRID.values)
    if declaration.head_dims is not None:
        head_dims = tuple(f"head-dim-{size}" for size in dict.fromkeys(declaration.head_dims))
        space = replace(space.with_axis("head_dim", values=head_dims, rare=(), sized=()), like={})
        paired["head_dim"] = head_dims
    if declaration.seq_multiple >= 64:  # Rounded up, the other classes would repeat these.
        paired["shape"] = tuple(
            shape
            for shape, (queries, keys) in CLASSES.items()
            if queries == "on-block" and keys not in ("few", "off-block")
        )
    grid = replace(GRID, values=paired, affordable=partial(affordable, declaration))
    return replace(space, grid=grid).without(p for p, applies in unclaimed.items() if applies)


def _inputs(declaration: AttentionDeclaration) -> dict[str, str]:
    limits: list[tuple[str, str]] = []
    if "logits" in declaration.loose:  # Rounded to these dtypes, such logits keep no digit.
        limits += [(name, "float32") for name in INPUTS if name.endswith("-extreme")]
        limits += [("huge-bias", "!bfloat16")]
    if declaration.softcap_after_bias:  # Then no bias can hide a key.
        limits += [("infinite-bias", "!softcap"), ("lowest-bias", "!softcap")]
    inputs = dict(INPUTS)
    for name, limit in limits:
        inputs[name] = f"{inputs[name]}+{limit}".lstrip("+")
    return inputs
