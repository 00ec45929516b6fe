"""The ways to call a function that only PyTorch has. docs/pytorch.md explains each value."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.declaration import Declaration
from ...core.operator import Call, Operator
from ...planning.axes import Axis, Case, Space, Tier
from ..eager.space import STATEFUL, adapted

HALF = "bfloat16|float16"
TRAINING = ("checkpoint", "some-gradients", "second-backward")
PAIRED = ("eager", *STATEFUL, *TRAINING, "autocast", "autocast-float32")
RARE = ("checkpoint-reentrant", "compile", "compile-dynamic")

AXES = (
    Axis(
        "strides",
        "transforms",
        (
            *("contiguous", "strides-permuted", "strides-sliced", "strides-mixed"),
            *("strides-prefix", "strides-expanded", "strides-last"),
        ),
        rare=("strides-last-transposed",),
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
    Axis("allocation", "transforms", ("filled-memory", "unfilled-memory", "offset-memory")),
)
UNEVEN = "?strides-mixed+?cotangent-permuted"
NAMED = (
    "checkpoint-reentrant",
    "strides-sliced+?square",  # Only here do query, key and value share one buffer.
    "refilled+?mask-full|mask-right+?kv-lengths",
    "compile",
    f"compile-dynamic+?{HALF}+?causal|lengths+?gqa+?strides-permuted",
    "strides-last-transposed",
)
FORBIDDEN = (
    "autocast+float32|bias-float32",  # Autocast may round a float32 bias.
    "refilled+strides-expanded",  # An expanded tensor cannot be written to.
    "offset-memory+strides",  # It is for contiguous tensors.
    "vmap+strides|cotangent|dropout",
    "vmap-axis-1+unbatched",
)


def adapt(operator: Operator, declaration: Declaration) -> Operator:
    trains = bool(declaration.with_gradients)
    unclaimed = {
        "vmap": "vmap" not in declaration.strict,
        "|".join([*TRAINING, "cotangent"]): not trains,
        "autocast-float32": not trains or "float32" not in declaration.dtypes,
        "strides-expanded": not operator.repeats,
    }
    large = tuple(f"{recipe}+{UNEVEN}" for recipe in operator.tuned)

    def extend(space: Space) -> Space:
        own = next(axis for axis in space.axes if axis.name == "transform")
        paired = [value for value in own.values if value.startswith("vmap")]
        rare = [value for value in own.rare if value.startswith(("vmap", "jvp"))]
        transform = Axis("transform", "transforms", (*PAIRED, *paired), (*RARE, *rare))
        # Paired last, beside the other large axes, the transforms need no rows of their own.
        earlier = (replace(t, axes=tuple(a for a in t.axes if a is not own)) for t in space.tiers)
        last = Tier((transform, *AXES), {"transforms": NAMED, "edges": large})
        return replace(
            space,
            tiers=(*earlier, last),
            forbidden=(*space.forbidden, *FORBIDDEN),
            stand_ins={**space.stand_ins, "remat": "checkpoint"},
            always=(*space.always, large[0], NAMED[2]),
            # Triton's interpreter has no bfloat16, and compiling needs a C++ compiler.
            uncertain=(*space.uncertain, "bfloat16", "compile"),
        )

    def manner(case: Case) -> dict[str, Any]:
        own = {axis.name: case[axis.name] for axis in AXES}
        return {**own, "dtype": case["dtype"], "draws": case.has("dropout+!dropout-zero")}

    eager = adapted(operator, declaration, extend, manner)

    def call(case: Case, *others: Any) -> Call:
        made = eager.call(case, *others)
        if not case.has("cotangent-expanded"):
            return made
        return replace(made, cotangents={n: _expanded(x) for n, x in made.cotangents.items()})

    left_out = [pattern for pattern, applies in unclaimed.items() if applies]
    return replace(eager, narrow=lambda d: eager.narrow(d).without(left_out), call=call)


def _expanded(cotangent: np.ndarray) -> np.ndarray:
    """As after a sum. Whole rows are still zero where nothing may flow back.

    Each row gets half the mean size of its elements. One element alone may be large enough that
    its product with the values overflows float16, or so small that the whole row underflows.
    """
    x = cotangent.astype(np.float32)
    rows = np.sign(x[..., :1]) * abs(x).mean(-1, keepdims=True) / 2
    return np.repeat(rows.astype(cotangent.dtype), x.shape[-1], -1)
