"""The space that a paged function's declaration leaves."""

from dataclasses import replace
from functools import partial

from ...core.declaration import DTYPES
from ...planning.axes import Space
from ..attention.narrowing import with_declared_heads
from ..attention.probing import with_options
from . import latent
from .axes import SPACE
from .declaration import QUANTISED, SCALES, PagedDeclaration
from .sizes import affordable


def narrow(declaration: PagedDeclaration) -> Space:
    stored = declaration.cache_dtypes
    plain = [dtype for dtype in DTYPES if dtype in stored] or DTYPES
    unclaimed = {
        # An engine pads a batch of decode steps with sequences of length 0, at its end.
        "ragged": declaration.decode_only,
        "empty-sequences+!empty-sequences-last": declaration.decode_only,
        "tree_mask": declaration.decode_only,
        "value-dim": not declaration.value_dim,
        # A kernel that touches slots which are not its own cannot take these.
        "nan-padding|nan-neighbour|negative-entries": "finite-padding" in declaration.loose,
        "huge-logits": "huge-logits" not in declaration.strict,
        **{name: dtype not in stored for name, dtype in QUANTISED.items()},
        **{f"plain-cache+{dtype}": dtype not in plain for dtype in DTYPES},
        **{f"scales-{form}": form not in declaration.scales for form in SCALES},
    }
    if declaration.latent:
        declaration = replace(declaration, head_dims=tuple(declaration.value_dims))
    space = with_declared_heads(latent.space() if declaration.latent else SPACE, declaration)
    space = with_options(space, declaration, 100, "ragged-long|decode-long")
    paired, inputs = dict(space.grid.values), dict(space.inputs)
    if declaration.page_sizes is not None:
        paired["page"] = tuple(f"page-{size}" for size in dict.fromkeys(declaration.page_sizes))
        space = space.with_axis("page", values=paired["page"], sized=())
    # With every form of scale, few of the grid's rows would be left for a plain cache.
    paired["scales"] = ("no-scales", *(f"scales-{form}" for form in declaration.scales[:1]))
    if "logits" in declaration.loose:  # Rounded to half precision, such logits keep no digit.
        inputs |= {n: f"{p}+float32" for n, p in inputs.items() if n.endswith("-extreme")}
    grid = replace(space.grid, values=paired, affordable=partial(affordable, declaration))
    space = replace(space, grid=grid, inputs=inputs)
    return space.without(pattern for pattern, applies in unclaimed.items() if applies)
