"""Calls a paged attention function by its own keyword names."""

from collections.abc import Callable, Mapping
from typing import Any

from ...core.result_types import WrongResult

POSITIONAL = ("query", "key_pages", "value_pages", "page_table", "query_starts", "key_lengths")


def invoke(
    function: Callable[..., Any],
    arrays: Mapping[str, Any],
    options: Mapping[str, Any],
    convention: Mapping[str, Any],
) -> dict[str, Any]:
    keywords = {**arrays, **options}
    operands = [keywords.pop(name) for name in POSITIONAL]
    spelled = {convention["keywords"].get(k, k): v for k, v in keywords.items()}
    result = function(*operands, **spelled, **convention["tuning"])

    names = ["output"]
    names += ["residual"] if options.get("return_residual") else []
    names += ["key_pages", "value_pages"] if "new_key" in arrays else []
    parts = [*result] if isinstance(result, tuple | list) and len(names) > 1 else [result]
    if len(names) == 4 and parts and isinstance(parts[0], tuple | list):
        parts = [*parts[0], *parts[1:]]
    if len(parts) != len(names):
        got = f"{len(parts)} result{'s' * (len(parts) != 1)}"
        raise WrongResult("shape", f"it returns {got}, want ({', '.join(names)})")
    return dict(zip(names, parts, strict=True))
