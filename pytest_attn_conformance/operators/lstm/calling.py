"""Calls an LSTM in its own keyword names, with lists of weights in the stacked form."""

from collections.abc import Callable, Mapping
from typing import Any


def invoke(
    function: Callable[..., Any],
    arrays: Mapping[str, Any],
    options: Mapping[str, Any],
    convention: Mapping[str, Any],
) -> dict[str, Any]:
    keywords = {**arrays, **options}
    operands = [keywords.pop(name) for name in ("x", "h0", "c0")]
    for name in ("kernel", "recurrent_kernel", "bias"):
        if name in keywords:
            operands.append(keywords.pop(name))
        else:
            operands.append([keywords.pop(f"{name}_{i}") for i in range(len(arrays["h0"]))])

    spelled = {convention["keywords"].get(k, k): v for k, v in keywords.items()}
    result = function(*operands, **spelled, **convention["tuning"])

    parts = result if isinstance(result, tuple | list) and len(result) <= 3 else [result]
    return dict(zip(("y", "h_n", "c_n"), (*parts, None, None, None), strict=False))
