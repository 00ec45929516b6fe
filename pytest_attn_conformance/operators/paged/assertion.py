"""`assert_paged_attention_close`: the oracle and its bounds, on arrays that the user has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.call import Call
from ...core.pieces import Cutting
from ...errors import SetupError
from ..arguments import Arguments, is_count
from ..assertion import Assertion
from ..attention.assertion import own_options, read_shared
from . import layout
from .contract import OPERATOR
from .declaration import CONTRACT, PagedDeclaration
from .inputs import AXES, WITH_VALUE_DIM
from .oracle import after_the_write
from .reading import Reading
from .sizes import oracle_bytes, sample
from .visibility import visible_and_added

_SCALES = {0: "", 1: "K", 3: "PLK"}
_ROWS_AT_ONCE = 64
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
    `(output, key_pages, value_pages)` as they are after it. For a latent cache, `value_pages` is
    None, and `latent=[(576, 512)]` says how much of a key is its value.
    """
    __tracebackhide__ = True
    declared = {"strict": strict, "loose": loose, **own_options(options)}
    declared["latent"] = options.pop("latent", None)
    arrays = query, key_pages, value_pages, page_table, query_starts, key_lengths
    keywords = dict(zip(CONTRACT.positional, arrays, strict=True)) | options
    if residual is not None:
        first, *pages = output if isinstance(output, tuple | list) else [output]
        output, keywords["return_residual"] = (first, residual, *pages), True
    Assertion(OPERATOR, _call, _CUTTING, keywords, output).check(declared)


def _call(arguments: Arguments) -> Call:
    declared, arrays = arguments.declared, arguments.arrays
    assert isinstance(declared, PagedDeclaration)
    arguments.array("query", AXES["query"])
    arguments.array("key_pages", AXES["key_pages"], "numbers")
    axes = _read_values(arguments, declared)
    arguments.option("local_window_size", "a whole number, 0 or more", is_count)
    arguments.flag("is_causal")
    if "local_window_size" in arguments.options and not arguments.options.get("is_causal", True):
        raise SetupError("a window needs is_causal=True, since libraries differ on where it ends")
    _read_layout(arguments)
    _read_selections(arguments)
    read_shared(arguments)
    stored = layout.stored(arrays)
    for pair in ([f"{name}_scale" for name in stored], [f"new_{name}" for name in stored]):
        if 0 < len(arguments.given.keys() & set(pair)) < len(pair):
            raise SetupError(f"{' and '.join(pair)} go together")
    for name in stored:
        arguments.array(f"new_{name}", axes[f"new_{name}"])
        if (given := arguments.given.get(f"{name}_scale")) is not None:
            scale = arguments.read(f"{name}_scale", given, "numbers")
            scale = scale.reshape(()) if scale.shape == (1,) else scale
            arguments.add(f"{name}_scale", scale, _SCALES.get(scale.ndim, "PLK"))
    plain = () if "key_scale" in arrays else ("key_pages", "value_pages")
    arguments.same_dtype("new_key", "new_value", *plain)

    names = ["output", *["residual"] * arguments.options.get("return_residual", False)]
    names += [f"{name}_pages" for name in stored if "new_key" in arrays]
    reading = Reading(declared.loose, declared.options)
    call = arguments.call({name: axes[name] for name in names}, reading)
    _require_finite(call)
    return call


def _read_values(arguments: Arguments, declared: PagedDeclaration) -> Mapping[str, str]:
    """It returns the letters of each array."""
    given, H = arguments.given, arguments.sizes["H"]
    if not declared.latent:
        if "value_pages" not in given:
            raise SetupError(f"value_pages is None. For a latent cache, pass latent=[({H}, V)]")
        pages = arguments.read("value_pages", given["value_pages"], "numbers")
        axes = AXES if pages.shape[-1:] == (H,) else WITH_VALUE_DIM
        arguments.add("value_pages", pages, axes["value_pages"])
        return axes
    for name in given.keys() & {"value_pages", "new_value"}:
        raise SetupError(f"in a latent cache the values are part of the keys, so {name} is None")
    if "value_scale" in given:
        key, value = (
            arguments.read(n, given.get(n), "numbers") for n in ("key_scale", "value_scale")
        )
        if not np.array_equal(key, value, equal_nan=True):
            raise SetupError("a latent cache has one scale, so value_scale is key_scale or None")
    if H not in declared.value_dims:
        raise SetupError(f"query has H={H}, and latent has no pair with that")
    arguments.sizes["V"] = declared.value_dims[H]
    return WITH_VALUE_DIM


def _read_selections(arguments: Arguments) -> None:
    arrays = arguments.arrays
    arguments.array("tree_mask", AXES["tree_mask"], "booleans")
    arguments.array("key_indices", AXES["key_indices"], "integers")
    queries = np.diff(arrays["query_starts"])
    if (W := arguments.sizes.get("W", queries.max())) < queries.max():
        raise SetupError(f"tree_mask has W={W} columns, but a sequence has {queries.max()} queries")
    if "key_indices" in arrays:
        real = np.arange(arguments.sizes["Q"]) < queries.sum()
        arrays["key_indices"] = np.where(real[:, None], arrays["key_indices"], -1)
        last = np.resize(np.r_[np.repeat(arrays["key_lengths"], queries), 0], len(real)) - 1
        arguments.within("key_indices", -1, last[:, None], "-1, or a position in its sequence")
        rising = np.sort(arrays["key_indices"])
        for row, place in np.argwhere((np.diff(rising) == 0) & (rising[:, 1:] >= 0))[:1]:
            raise SetupError(f"row {row} of key_indices has {rising[row, place]} twice")


def _require_finite(call: Call) -> None:
    """Padding rows and unused slots may hold anything."""
    cache = after_the_write(call)
    for s in layout.of_call(call.arrays):
        rows = np.array_split(np.arange(len(s.rows)), -(-len(s.rows) // _ROWS_AT_ONCE) or 1)
        seen = np.any([visible_and_added(call, s, part)[0].any((0, 1)) for part in rows], axis=0)
        names = (f"{name}_pages" for name in layout.stored(cache))
        read = {name: layout.by_slot(cache[name])[s.slots[: s.length][seen]] for name in names}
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
