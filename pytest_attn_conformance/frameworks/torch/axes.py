"""The ways to call a function that only PyTorch has. docs/pytorch.md explains each value."""

from dataclasses import replace

import numpy as np

from ...core.call import Call
from ...core.declaration import Declaration
from ...core.operator import Operator
from ...core.workload import STATEFUL
from ...planning.axes import Axis, Case, Space
from ..eager import axes as eager

HALF = "bfloat16|float16"
TRAINING = ("checkpoint", "some-gradients", "second-backward")
PAIRED = ("eager", *STATEFUL, *TRAINING, "autocast", "autocast-float32")
RARE = ("checkpoint-reentrant", "compile", "compile-dynamic", "cuda-graph")

# A rotary embedding or a cache leaves some operands in another order than the rest.
SOME_PERMUTED = tuple(
    f"strides-mixed-{names}" for names in ("value", "query", "query-key", "key-value")
)

AXES = (
    Axis(
        "strides",
        "transforms",
        (
            *("contiguous", "strides-permuted", "strides-sliced", "strides-mixed"),
            *("strides-prefix", "strides-expanded", "strides-last"),
        ),
        rare=("strides-last-transposed", "strides-sliced-heads", "strides-far"),
        sized=SOME_PERMUTED,
    ),
    Axis(
        "cotangent",
        "transforms",
        (
            *("plain-cotangent", "cotangent-permuted", "cotangent-sliced"),
            *("cotangent-expanded", "cotangent-last"),
        ),
    ),
    # Inference comes first, so that what it leaves in a cache meets the training call.
    Axis("grad_mode", "transforms", ("inference-mode", "no-grad", "grad-enabled")),
    Axis(
        "allocation",
        "transforms",
        ("filled-memory", "unfilled-memory", "offset-memory"),
        rare=("far-pages",),
    ),
)
# The strides that meet real models' sizes, in their classes.
WITH_SIZES = {
    **dict.fromkeys(("strides-permuted", "strides-mixed"), ("permuted",)),
    **dict.fromkeys(SOME_PERMUTED, ("some permuted",)),
    **dict.fromkeys(("strides-sliced", "strides-prefix"), ("with gaps",)),
}
UNEVEN = "?strides-mixed+?cotangent-permuted"
REFILLED = "refilled+?mask-full|mask-right+?kv-lengths"
# Most kernels have other code for one query, and in half precision a GPU gives half the memory.
FORMS = ("?float16|bfloat16+?gqa", "?float16|bfloat16+?wide-decode|decode+?write")
OPTIONS = "?bias-full+?mask-full+?kv-lengths|lengths"
GRAPHS = (
    *(f"cuda-graph+{form}+?causal+?kv-lengths|lengths" for form in FORMS),
    f"cuda-graph+?{HALF}+?wide-decode-long|decode-long+{OPTIONS}",
)
NAMED = (
    "checkpoint-reentrant",
    "strides-sliced+?square",  # Only here do query, key and value share one buffer.
    f"strides-sliced-heads+?square+?{HALF}+?gqa",  # The same, with fewer key heads.
    REFILLED,
    "compile",
    f"compile-dynamic+?{HALF}+?causal|lengths+?gqa+?strides-permuted",
    "strides-last-transposed",
    f"strides-far+{FORMS[0]}",
    f"strides-far+{FORMS[1]}+{OPTIONS}",
    *(f"far-pages+grad-enabled+{form}" for form in FORMS),
    *GRAPHS,
)
FORBIDDEN = (
    "autocast+float32|bias-float32",  # Autocast may round a float32 bias.
    "refilled|cuda-graph+strides-expanded",  # An expanded tensor cannot be written to.
    "cuda-graph+dropout",
    "strides-far+unbatched|batch-of-one",
    # Under inference_mode, the operations on a cache cannot be told apart.
    "far-pages+inference-mode|strides|scales-token",
    "far-pages+value-dim",  # One table cannot renumber pages of two sizes.
    "offset-memory+strides",  # It is for contiguous tensors.
    "vmap+strides|cotangent|dropout",
    "vmap-axis-1+unbatched",
)


def extend(space: Space) -> Space:
    own = space.axis("transform")
    paired = [value for value in own.values if value.startswith("vmap")]
    rare = [value for value in own.rare if value.startswith(("vmap", "jvp"))]
    transform = Axis("transform", "transforms", (*PAIRED, *paired), (*RARE, *rare))
    large = tuple(f"{recipe}+{UNEVEN}" for recipe in space.large)
    grid = replace(
        space.grid,
        values={**space.grid.values, "strides": ("contiguous", *WITH_SIZES)},
        more={**space.grid.more, "cotangent": ("plain-cotangent", "cotangent-permuted")},
        classes={**space.grid.classes, **WITH_SIZES},
    )
    space = replace(
        space,
        grid=grid if space.grid.values else space.grid,
        axes=tuple(axis for axis in space.axes if axis is not own),
        forbidden=(*space.forbidden, *FORBIDDEN),
        stand_ins={**space.stand_ins, "remat": "checkpoint"},
        always=(*space.always, large[0], REFILLED, *GRAPHS[:1]),
        # Triton's interpreter has no bfloat16, and compiling needs a C++ compiler.
        uncertain=(*space.uncertain, "bfloat16", "compile"),
    )
    return space.adding(transform, *AXES, transforms=NAMED, edges=large)


def left_out(operator: Operator, declaration: Declaration) -> list[str]:
    trains, operands = bool(declaration.with_gradients), operator.contract.positional
    unclaimed = {
        "vmap": "vmap" not in declaration.strict,
        "|".join([*TRAINING, "cotangent"]): not trains,
        "autocast-float32": not trains or "float32" not in declaration.dtypes,
        "|".join([*SOME_PERMUTED, "strides-sliced-heads"]): "query" not in operands,
        "far-pages": "page_table" not in operands,
        "cuda-graph": "cuda-graph" not in declaration.strict,
        "strides-expanded": not operator.repeats,
    }
    return [*eager.left_out(declaration), *(p for p, applies in unclaimed.items() if applies)]


def alter(case: Case, call: Call) -> Call:
    if not case.has("cotangent-expanded"):
        return call
    return replace(call, cotangents={n: _expanded(x) for n, x in call.cotangents.items()})


def _expanded(cotangent: np.ndarray) -> np.ndarray:
    """As after a sum. Whole rows are still zero where nothing may flow back.

    Each row gets half the mean size of its elements. One element alone may be large enough that
    its product with the values overflows float16, or so small that the whole row underflows.
    """
    x = cotangent.astype(np.float32)
    rows = np.sign(x[..., :1]) * abs(x).mean(-1, keepdims=True) / 2
    return np.repeat(rows.astype(cotangent.dtype), x.shape[-1], -1)
