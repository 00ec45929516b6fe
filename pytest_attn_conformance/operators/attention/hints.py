"""What to declare, where a failure suggests that the function was not meant to take the call."""

import re

from ...core.operator import Symptoms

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
_NAN_NEIGHBOUR = (
    "some sequences are NaN here, and zero times NaN is NaN. Leave other sequences out with "
    'a select, or if one may spoil its batch, declare unsupported=["nan-neighbour"]'
)
_NEGATIVE_ENTRIES = (
    "unused entries of the table are -1 here, as in SGLang. If your engine fills them with a "
    'page, declare unsupported=["negative-entries"]'
)
_ONLY_LAST = (
    'if your engine puts -1 only at the end of a row, declare unsupported=["key_indices-holes"]'
)

_NOT_BOTH = 'if it takes a mask or causal but not both, declare unsupported=["causal+{}"]'
_LEFT_ONLY = 'if its windows go to the left only, declare unsupported=["{}"]'
_TWO_SIDED = "window-both|window-int|window-right|window-large"
_LAST_TWO_SWAPPED = r"residual is \w+\[((?:\d+, )*)(\d+), (\d+)\], want \w+\[\1\3, \2\]"
_HEADS_SWAPPED = r"output is \w+\[((?:\d+, )?)(\d+), (\d+), (\d+)\], want \w+\[\1\3, \2, \4\]"


def hint(seen: Symptoms) -> str | None:
    if "shape" in seen.kinds:
        return _of_a_shape(seen)
    if seen.case.has("negative-entries"):
        return _NEGATIVE_ENTRIES
    limit = _of_a_limit(seen) if "raised" in seen.kinds or seen.misreading else None
    return limit or _of_values(seen)


def _of_a_shape(seen: Symptoms) -> str | None:
    if re.search(_LAST_TWO_SWAPPED, seen.message):
        kind = "strict" if "residual-layout" in seen.declared.loose else "loose"
        return (
            f'its last two axes are swapped. If that is meant, declare {kind}=["residual-layout"]'
        )
    layout = getattr(seen.declared, "layout", "")
    if layout.startswith("BNTH") and re.search(_HEADS_SWAPPED, seen.message):
        other, axes = ("BNTH->BTNH", "[B,T,N,H]") if layout == "BNTH" else ("BNTH", "[B,N,T,H]")
        return f'it returns {axes}. If that is meant, declare layout="{other}"'
    return None


def _of_a_limit(seen: Symptoms) -> str | None:
    """No value can be dropped from the case, so it fails for its very combination."""
    case, misreading = seen.case, seen.misreading or ""
    if case.has("causal+bias|mask") and (not misreading or " is ignored" in misreading):
        return _NOT_BOTH.format("mask" if case.has("mask") else "bias")
    if case.has(_TWO_SIDED) and (not misreading or "has no right side" in misreading):
        left = seen.kinds_of("causal+window-left" if "causal" in case.values else "window-left")
        return None if "raised" in left else _LEFT_ONLY.format(_TWO_SIDED)
    if case.has("not-causal") and (not misreading or "is_causal is ignored" in misreading):
        return 'if it is always causal, declare unsupported=["not-causal"]'
    if case.has("key_indices-odd") and not misreading:
        return 'if it takes only whole tiles of indices, declare unsupported=["key_indices-odd"]'
    if "-1" in misreading and "key_indices" in misreading:
        return _ONLY_LAST
    if "later tokens" in misreading and not getattr(seen.declared, "decode_only", True):
        return "if it takes one query for each sequence, declare decode_only=True"
    lacks_edge = "has no right edge" in misreading or (not misreading and "causal" in seen.message)
    if "causal" in case.values and case.has("window+!causal") and lacks_edge:
        return _LEFT_ONLY.format("window+!causal")
    return None


def _of_values(seen: Symptoms) -> str | None:
    declared, case = seen.declared, seen.case
    if "not-finite" in seen.kinds and case.has("nan-padding") and not seen.misreading:
        return _FINITE_PADDING if "finite-padding" in declared.contract.loose else None
    if "not-finite" in seen.kinds and case.has("nan-neighbour"):
        return _NAN_NEIGHBOUR
    if "logits" in declared.loose or not case.has("!float32+!autocast"):
        return None
    large = "low-logits|high-logits|peaked-logits|overflow|huge-bias|same-sign"
    in_values = set(seen.kinds) <= {"values", "gradient", "not-finite"}
    if not (in_values and (case.has(large) or seen.is_slight)):
        return None
    # Where it is the rounding, an offset of every logit shows it in the plainest call, either way.
    plain = (f"{case['dtype']}+{offset}-logits" for offset in ("high", "low"))
    return _ROUNDED_LOGITS if all("values" in seen.kinds_of(recipe) for recipe in plain) else None
