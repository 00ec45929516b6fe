"""What the audit says about one function: its record in the result, and its baseline entry."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

from ..errors import SetupError
from ..planning.covering import cover
from .baseline import MAX_STORED_VALUES, Entry
from .keeping import must_run
from .links import links_of
from .reading import Function, marked_names
from .replacement import Unsafe, replacement
from .structure import Link, Structure, find_structure, labels


def structure_of(function: Function) -> Structure | None:
    if not function.rows:
        return None
    grouping = getattr(function.code, "attn_grouping", None)
    if grouping is None and function.source != "suite":
        return find_structure(function.rows, links_of(function), grouped=False)
    declared = [*(grouping.axes if grouping else ()), *(n for n, _ in marked_names(function))]
    return find_structure(function.rows, list(map(Link, declared)), grouped=True)


def entry(function: Function, structure: Structure | None) -> Entry:
    parameters = {
        name: tuple(sorted(labels(values))) if len(values) <= MAX_STORED_VALUES else len(values)
        for name, values in (structure.values if structure else {}).items()
    }
    return Entry(len(function.items), parameters)


def record(function: Function, structure: Structure | None) -> dict[str, Any]:
    count = len(function.items)
    result: dict[str, Any] = {
        "name": function.key,
        "count": count,
        "shape": "unreadable",
        "axes": [],
        "repeats": 0,
        "next_option": None,
        "pairs": None,
        "thinned": count,
        "replacement": None,
        "note": None,
        "seconds": None,
        "seconds_saved": None,
    }
    if structure is None:
        return result
    levels = sorted((axis.size for axis in structure.axes if axis.size > 1), reverse=True)
    result.update(
        shape=structure.shape,
        axes=[{"parameters": list(axis.names), "size": axis.size} for axis in structure.axes],
        repeats=count - structure.distinct_rows,
        next_option=count,
    )
    if structure.shape == "grouped":
        strength = getattr(getattr(function.code, "attn_grouping", None), "strength", 2)
        result.update(pairs=count, next_option=prod(levels[: strength - 1]))
        return result
    try:
        result["pairs"] = min(_pairs(tuple(levels)), structure.distinct_rows)
    except SetupError as error:
        result["note"] = str(error)
        return result
    if result["pairs"] == structure.distinct_rows or (kept := len(must_run(function))) == count:
        return result
    advice = []
    if not result["repeats"]:
        result["thinned"] = max(result["pairs"], kept)
        advice.append("use --attn-thin")
    if structure.shape == "product":
        try:
            result["replacement"] = replacement(function, structure.axes)
            return result
        except Unsafe as reason:
            advice.append(str(reason))
    result["note"] = ": ".join(advice) or None
    return result


@cache
def _pairs(levels: Sequence[int]) -> int:
    """As many cases as `grouped` makes. Up to three axes, that is the two largest's product."""
    return prod(levels[:2]) if len(levels) <= 3 else len(cover(levels, 2))
