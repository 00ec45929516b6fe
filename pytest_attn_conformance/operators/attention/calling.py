"""Calls an attention function in its own layout and keyword names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def invoke(
    function: Callable[..., Any],
    arrays: Mapping[str, Any],
    options: Mapping[str, Any],
    convention: Mapping[str, Any],
) -> dict[str, Any]:
    heads_first = convention["layout"] == "BNTH"
    keywords = {**arrays, **options}
    positional = ("query", "key", "value", "query_starts", "key_value_starts")
    operands = [keywords.pop(name) for name in positional if name in keywords]
    for name in {"max_query_length", "max_key_value_length"} & keywords.keys():
        if name not in (*convention["keywords"], *inspect.signature(function).parameters):
            del keywords[name]
    if heads_first and not convention.get("operands_swapped"):
        operands = [operand.swapaxes(-3, -2) for operand in operands]

    spelled = {convention["keywords"].get(k, k): v for k, v in keywords.items()}
    result = function(*operands, **spelled, **convention["tuning"])

    if not options.get("return_residual"):
        results = {"output": result}
    elif isinstance(result, tuple | list) and len(result) == 2:
        results = {"output": result[0], "residual": result[1]}
    else:
        results = {"output": result, "residual": None}
    if heads_first:
        for name, axis in (("output", -3), ("residual", -2)):
            if getattr(results.get(name), "ndim", 0) >= -axis:
                results[name] = results[name].swapaxes(axis, axis + 1)
    return results
