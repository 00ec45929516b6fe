"""The contracts' own signatures: dense, packed, paged or linear. A result may be in `out`."""

import re
from typing import Any

from ._form import Callee, Form, Send
from ._rows import EAGER, residual_beside, unwritten, values_in

_OF_LINEAR = {"log_decay", "beta", "initial_state"}
"""Attention may have any one of these."""


def _filling_out(send: Send, *arrays: Any, **options: Any) -> Any:
    out, place = unwritten(arrays[0], values_in(send, *arrays[1:3])), send.traits["place"]
    if place is None:
        returned = send(*arrays, **options, out=out)
    else:
        returned = send(*arrays[:place], out, *arrays[place:], **options)
    residual = [residual_beside(out, returned)] if options.get("return_residual") else []
    results = (out, *residual, *arrays[1:3] * ("new_key" in options))
    return results if len(results) > 1 else out


def form(callee: Callee) -> Form:
    """It is `certain` if its leading parameters are named as those of a packed or a paged call."""
    out = callee.out
    if callee.operator == "linear" or len(callee.defaults.keys() & _OF_LINEAR) > 1:
        return Form("linear", "[B,T,N,K]", None)
    names = [name for name in callee.defaults if name != out]
    layout = callee.declared.get("layout")
    is_paged = len(names) > 5 and "table" in names[3] and all(map(callee.requires, names[3:6]))
    if is_paged and callee.operator != "paged":  # Many a decode kernel has lengths after its table.
        is_paged = bool(re.search("start|cu_|ptr", names[4]))
    is_packed = layout == "packed" or (not layout and names[3:4] == ["query_starts"])
    operator = "paged" if is_paged and not layout else callee.operator
    query, count, declared = f"[{','.join((layout or 'BTNH')[:4])}]", 3, {}
    if operator == "paged":
        query, count = "[Q,N,H]", 6
    elif is_packed:
        query, count, declared = "[Q,N,H]", 5, {"layout": "packed"}
    certain = is_paged or is_packed
    if out is None:
        return Form(operator, query, None, declared=declared, certain=certain, leading=count)
    place = list(callee.defaults).index(out)
    return Form(
        operator,
        query,
        _filling_out,
        {"out": out} if place >= count else {},
        declared=declared,
        traits={"place": None if place >= count else place},
        certain=certain,
        frameworks=EAGER,
        leading=count + (place < count),
    )
