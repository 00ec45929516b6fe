"""The linear attention operator, put together from this folder's parts."""

from ...core.operator import Explaining, Operator, Sizing
from . import answers, axes, explanations, inputs, sizes
from .declaration import CONTRACT, LinearDeclaration
from .sequences import SEQUENCES

OPERATOR: Operator = Operator(
    CONTRACT,
    axes.SPACE,
    inputs.call,
    answers.answers,
    Explaining(
        nouns={"B": "example", "S": "sequence", "T": "token", "N": "key head", "M": "head"}
        | {"K": "key channel", "V": "value channel"},
        misreadings=explanations.misreadings,
        factors=lambda call: {"scale": answers.scale_of(call)},
        pictured="BT",
        describe=explanations.describe,
        hint=explanations.hint,
    ),
    Sizing(
        of_case=sizes.of_case,
        run_bytes=sizes.run_bytes,
        sample=sizes.sample,
        sequences="T",
        shape_letters="BTNMKV",
        shape_values=sizes.shape_values,
        size_values=sizes.size_values,
        sweeps=sizes.sweeps,
        variants=axes.VARIANTS,
    ),
    declaration=LinearDeclaration,
    narrow=lambda declared: axes.narrow(OPERATOR.space, declared),
    next_call=inputs.next_call,
    sequences=SEQUENCES,
    repeats=True,
)
linear_attention_impl = OPERATOR.declare
