"""The attention operator, put together from this folder's parts."""

from ...core.operator import Explaining, Operator, Sizing
from . import bounds, dropout, empty_rows, hints, inputs, keys_seen, misreadings, packing, sizes
from .axes import SHARDINGS, SPACE, VARIANTS
from .declaration import CONTRACT, AttentionDeclaration
from .narrowing import narrow
from .sequences import SEQUENCES

OPERATOR = Operator(
    CONTRACT,
    SPACE,
    inputs.call,
    bounds.bounded_answers,
    Explaining(
        nouns={
            **{"B": "example", "T": "query", "S": "key", "N": "head", "K": "key head"},
            **{"H": "feature", "V": "feature"},
        },
        misreadings=misreadings.misreadings,
        factors=misreadings.factors,
        pictured="BTS",
        describe=packing.describe,
        keys_seen=keys_seen.read,
        remedies=hints.OF_HEADS | hints.OF_LENGTHS,
        hint=hints.hint,
        fault=empty_rows.fault,
    ),
    Sizing(
        of_case=sizes.sizes,
        derived=sizes.derived,
        lean=sizes.lean,
        run_bytes=sizes.run_bytes,
        sample=sizes.sample,
        sequences="TS",
        shape_letters="BTSNKH",
        shape_values=sizes.shape_values,
        size_values=sizes.size_values,
        sweeps=sizes.sweeps,
        variants=VARIANTS,
    ),
    quick_oracle=bounds.quick_answers,
    declaration=AttentionDeclaration,
    narrow=narrow,
    mapped={
        "vmap-query": ("query", "query_seq_lengths"),
        "vmap-options": ("bias", "mask"),
        "vmap-grad": (*(name for name, axes in inputs.AXES.items() if axes != "N"), "mask"),
    },
    split=SHARDINGS,
    read_back=lambda call: dropout.read_back if call.options.get("dropout_rate") else None,
    sequences=SEQUENCES,
    repeats=True,
)
attention_impl = OPERATOR.declare
