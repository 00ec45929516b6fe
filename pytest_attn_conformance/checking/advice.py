"""What a user can declare or pass, for a failure or a run that suggests they meant to."""

import inspect
from collections.abc import Iterator
from functools import partial

from ..planning.axes import Case
from .suite import Suite

# A text in what was raised, and the remedy.
_REFUSALS = {
    "must be fp16/bf16": 'if it takes only these, declare dtypes=["bfloat16", "float16"]',
    "Unsupported sequence length": "if it takes only even lengths, declare seq_multiple=2",
    "head dim must be": "declare the ones that it takes, as in head_dims=[64, 128]",
    "cuDNN is not detected": "--attn-backend=cudnn simulates cuDNN where there is no GPU",
}
_ROUNDED_LOGITS = (
    "logits that are rounded to the input dtype fail here. If yours are, keep them in float32 "
    'or declare loose=["logits"]'
)


def hint(suite: Suite, case: Case, kinds: list[str], message: str) -> str | None:
    """For the smallest failing case, once no misreading has explained it."""
    if "raised" in kinds or "fell-back" in kinds:
        return next((remedy for text, remedy in _REFUSALS.items() if text in message), None)
    in_values = set(kinds) <= {"values", "gradient", "not-finite"}
    # If it takes hidden keys to fail, the number that hides them is the likelier cause.
    unmasked = "!mask|causal|window|segments|kv-lengths"
    rounded = in_values and case.has(f"!float32+high-logits|overflow+{unmasked}")
    return _ROUNDED_LOGITS if rounded and "logits" not in suite.declaration.loose else None


def notes(suite: Suite) -> Iterator[str]:
    """What a green run left unchecked, though the function seems to offer it."""
    if suite.kernels_elsewhere:
        yield f"no kernel is promised on this target; {suite.kernels_elsewhere}"
    if idle := _never_passed(suite):
        yield f"never passed: {', '.join(idle)}; keywords= maps the contract's names to yours"


def _never_passed(suite: Suite) -> list[str]:
    function, declaration = suite.function, suite.declaration
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    # A keyword is settled if some case passes it, or if the declaration leaves its values out.
    claimed = declaration.claimed_keywords(function)
    halves = {pattern for word, pattern in declaration.KEYWORDS.items() if word not in claimed}
    settled = {
        declaration.keywords.get(word, word)
        for word, pattern in declaration.KEYWORDS.items()
        if pattern not in halves
    }
    bound = inspect.unwrap(function)
    settled |= set(bound.keywords) if isinstance(bound, partial) else set()
    return [
        p.name
        for index, p in enumerate(parameters)
        if p.kind is p.KEYWORD_ONLY
        or (p.kind is p.POSITIONAL_OR_KEYWORD and index >= len(suite.operator.positional))
        if p.name not in settled
    ]
