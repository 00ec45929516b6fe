"""`assert_paged_attention_close`: the oracle and its bounds, on arrays that the user has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.call import Call
from ...core.pieces import Cutting
from ...errors import SetupError
from ..arguments import Arguments, is_count
from ..assertion import Assertion
from ..attention.assertion import read_shared
from . import layout
from .contract import OPERATOR
from .declaration import CONTRACT
from .inputs import AXES
from .oracle import after_the_write
from .reading import Reading
from .sizes import oracle_bytes, sample

_SCALES = {0: "", 1: "K", 3: "PLK"}
_CUTTING = Cutting(oracle_bytes, lambda call, size, budget, letters: [sample(size, budget / 4)])


def assert_paged_attention_close(
    output: Any,
    query: Any,
    key_pages: Any,
    value_pages: Any,
    page_table: Any,
    query_starts: Any,
    key_lengths: Any,
    *,
    residual: Any = None,
    strict: Sequence[str] = (),
    loose: Sequence[str] = (),
    **options: Any,
) -> None:
    """As `assert_attention_close`, for a paged cache. `options` are that contract's keywords.

    With `new_key` and `new_value`, the pages are those from before the call, and `output` is
    `(output, key_pages, value_pages)` as they are after it.
    """
    __tracebackhide__ = True
    arrays = query, key_pages, value_pages, page_table, query_starts, key_lengths
    keywords = dict(zip(CONTRACT.positional, arrays, strict=True)) | options
    if residual is not None:
        first, *pages = output if isinstance(output, tuple | list) else [output]
        output, keywords["return_residual"] = (first, residual, *pages), True
    Assertion(OPERATOR, _call, _CUTTING, keywords, output).check({"strict": strict, "loose": loose})


def _call(arguments: Arguments) -> Call:
    arguments.array("query", AXES["query"])
    for name in ("key_pages", "value_pages"):
        arguments.array(name, AXES[name], "numbers")
    arguments.option("local_window_size", "a whole number, 0 or more", is_count)
    _read_layout(arguments)
    read_shared(arguments)
    for pair in (("key_scale", "value_scale"), ("new_key", "new_value")):
        if len(arguments.given.keys() & set(pair)) == 1:
            raise SetupError(f"{' and '.join(pair)} go together")
    for name in ("key", "value"):
        arguments.array(f"new_{name}", AXES[f"new_{name}"])
        if (given := arguments.given.get(f"{name}_scale")) is not None:
            scale = arguments.read(f"{name}_scale", given, "numbers")
            scale = scale.reshape(()) if scale.shape == (1,) else scale
            arguments.add(f"{name}_scale", scale, _SCALES.get(scale.ndim, "PLK"))
    plain = () if "key_scale" in arguments.arrays else ("key_pages", "value_pages")
    arguments.same_dtype("new_key", "new_value", *plain)

    names = ["output", *["residual"] * arguments.options.get("return_residual", False)]
    names += ["key_pages", "value_pages"] * ("new_key" in arguments.arrays)
    call = arguments.call({name: AXES[name] for name in names}, Reading(arguments.declared.loose))
    _require_finite(call)
    return call


def _require_finite(call: Call) -> None:
    """Padding rows and unused slots may hold anything."""
    cache, window = after_the_write(call), call.options.get("local_window_size")
    for s in layout.of_call(call.arrays):
        slots = s.slots[s.sees(s.positions, window).any(0)]
        read = {name: layout.by_slot(cache[name])[slots] for name in ("key_pages", "value_pages")}
        for name, x in {"query": cache["query"][s.rows], **read}.items():
            if not np.isfinite(x.astype(np.float32)).all():
                raise SetupError(f"{name} is not finite where sequence {s.index} reads it")


def _read_layout(arguments: Arguments) -> None:
    arrays, sizes = arguments.arrays, arguments.sizes
    arguments.array("page_table", AXES["page_table"], "integers")
    sizes["C"] = sizes["B"] + 1
    for name in ("query_starts", "key_lengths"):
        arguments.array(name, AXES[name], "integers")
    arguments.starts("query_starts", "Q")
    queries, room = np.diff(arrays["query_starts"]), sizes["M"] * sizes["L"]
    meaning = f"at least its sequence's queries, and at most the {room} keys that its pages hold"
    arguments.within("key_lengths", queries, room, meaning)
    window = min(arguments.options.get("local_window_size", room), room)
    first, pages = (arrays["key_lengths"] - queries - window) // sizes["L"], np.arange(sizes["M"])
    used = (first[:, None] <= pages) & (pages * sizes["L"] < arrays["key_lengths"][:, None])
    arrays["page_table"] = np.where(used, arrays["page_table"], 0)  # Other entries may be anything.
    arguments.within("page_table", 0, sizes["P"] - 1, f"one of the P={sizes['P']} pages")
    sizes["S"] = max(int(arrays["key_lengths"].max()), 1)
