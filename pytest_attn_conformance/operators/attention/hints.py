"""What to declare, where a failure suggests that the function was not meant to take the call."""

from collections.abc import Collection, Sequence

from ...planning.axes import Case
from .declaration import HeadsDeclaration

# A pattern in what was raised, and the remedy.
OF_HEADS = {
    "must be fp16/bf16": 'if it takes only these, declare dtypes=["bfloat16", "float16"]',
    "head dim must be": "declare the ones that it takes, as in head_dims=[64, 128]",
}
OF_LENGTHS = {
    "Unsupported sequence length": "if it takes only even lengths, declare seq_multiple=2",
    r"seq_len\S* (should|must) be (divisible|a multiple)|block_\w+=\d+ should": (
        "if it takes only whole blocks, declare their size, as in seq_multiple=128"
    ),
    r"\d+ does not evenly divide": "if it splits sequences N ways, declare seq_multiple=N",
}
_ROUNDED_LOGITS = (
    "logits that are rounded to the input dtype fail here. If yours are, keep them in float32 "
    'or declare loose=["logits"]'
)
_FINITE_PADDING = (
    "slots that no sequence uses hold NaN here, and zero times NaN is NaN. Leave them out with a "
    'select, or if your engine keeps them finite, declare loose=["finite-padding"]'
)


def of_values(
    declared: HeadsDeclaration, case: Case, kinds: Sequence[str], inputs: Collection[str]
) -> str | None:
    if "not-finite" in kinds and case.has("nan-padding"):
        return _FINITE_PADDING if "finite-padding" in declared.contract.loose else None
    in_values = set(kinds) <= {"values", "gradient", "not-finite"}
    # If it takes hidden keys to fail, the number that hides them is the likelier cause.
    unmasked = "!mask|causal|window|segments|kv-lengths"
    large = "high-logits|overflow" + "|low-logits" * ("high-logits" in inputs)
    rounded = in_values and case.has(f"!float32+!autocast+{large}+{unmasked}")
    return _ROUNDED_LOGITS if rounded and "logits" not in declared.loose else None
