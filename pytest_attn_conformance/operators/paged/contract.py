"""The paged attention operator, put together from this folder's parts."""

from ...core.call import Call
from ...core.operator import Explaining, Operator, ReadBack, Sizing
from ..attention import hints
from ..attention.misreadings import factors
from . import description, inputs, misreadings, oracle, quantising, sizes, slots_read
from .axes import SPACE, VARIANTS
from .declaration import CONTRACT, PagedDeclaration
from .narrowing import narrow
from .sequences import SEQUENCES


def _read_back(call: Call) -> ReadBack | None:
    return quantising.read_back if {"new_key", "key_scale"} <= call.arrays.keys() else None


OPERATOR = Operator(
    CONTRACT,
    SPACE,
    inputs.call,
    oracle.answers,
    Explaining(
        nouns={"Q": "row", "N": "head", "K": "key head", "H": "feature", "V": "feature"},
        misreadings=misreadings.misreadings,
        factors=factors,
        pictured="BQ",
        describe=description.describe,
        keys_seen=slots_read.read,
        remedies=hints.OF_HEADS,
        hint=hints.hint,
        fault=description.fault,
    ),
    Sizing(
        of_case=sizes.sizes,
        derived=sizes.derived,
        run_bytes=sizes.run_bytes,
        sample=sizes.sample,
        sequences="QS",
        shape_letters="BQSLNKH",
        shape_values=sizes.shape_values,
        size_values=sizes.size_values,
        sweeps=sizes.sweeps,
        variants=VARIANTS,
    ),
    quick_oracle=oracle.quick_answers,
    declaration=PagedDeclaration,
    narrow=narrow,
    sequences=SEQUENCES,
    read_back=_read_back,
    next_call=inputs.next_call,
)
paged_attention_impl = OPERATOR.declare
