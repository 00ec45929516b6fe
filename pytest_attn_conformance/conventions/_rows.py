"""Array work that several conventions share. It serves torch tensors and NumPy arrays alike."""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..core.result_types import WrongResult, type_fault
from ..frameworks.eager.bands import guarded
from ._form import Send

EAGER = ("torch", "numpy")
"""A call that reads lengths, or writes in place, cannot be traced."""
BY_ROW = ("tree_mask", "key_indices")


def never_paged(framework: str) -> list[str]:
    """An engine lays out a paged call on the host, outside its compiled graphs, from whole rows."""
    return ["strides-last", "compile"] * (framework == "torch")


def library_of_array(x: Any) -> Any:
    return sys.modules["torch" if hasattr(x, "new_full") else "numpy"]


def integers(values: Sequence[int], like: Any) -> Any:
    if hasattr(like, "new_tensor"):
        return guarded("a list of indices", like.new_tensor(values))
    return guarded("a list of indices", library_of_array(like).array(values, like.dtype))


def query_counts(query_starts: Any) -> list[int]:
    return [end - start for start, end in pairwise(query_starts.tolist())]


def ragged_batch(page_table: Any, query_starts: Any, key_lengths: Any) -> dict[str, Any]:
    """By role, a paged batch as FlashAttention and vLLM describe it."""
    return {
        "page_table": page_table,
        "query_starts": query_starts,
        "key_lengths": key_lengths,
        "max_query_length": max(query_counts(query_starts)),
        "max_key_value_length": max(key_lengths.tolist()),
    }


def values_in(send: Send, key_pages: Any, value_pages: Any) -> Any:
    """A family takes the values of a latent cache as a view of its keys."""
    if value_pages is not None:
        return value_pages
    return key_pages[..., : send.traits["latent"][key_pages.shape[-1]]]


def without_padding(options: Mapping[str, Any], rows: int) -> dict[str, Any]:
    return {name: x[:rows] if name in BY_ROW else x for name, x in options.items()}


def left_window(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a paged call, with its window as a pair."""
    return {k: (x, 0) if k == "local_window_size" else x for k, x in options.items()}


def wanted_results(returned: Any, options: Mapping[str, Any]) -> Any:
    """The output, and the residual if it was asked for. A family may return more after them."""
    if not (isinstance(returned, tuple | list) and returned):
        return returned
    return tuple(returned[:2]) if options.get("return_residual") else returned[0]


def by_row(send: Send, returned: Any, query: Any, V: int, options: Mapping[str, Any]) -> list[Any]:
    """The output as [rows,N,V] and any residual as [rows,N], of the query that was passed."""
    *rows, N, _ = query.shape
    dtype, returned = str(query.dtype).rpartition(".")[2], wanted_results(returned, options)
    parts: list[Any] = [*returned, None] if isinstance(returned, tuple) else [returned, None]
    output, residual = parts[:2]
    _require_shape("output", output, (*rows, N, V), dtype)
    if not options.get("return_residual"):
        return [output.reshape(-1, N, V)]
    swapped = send.traits["residual_swapped"]
    shape = (*rows[:-1], N, rows[-1]) if swapped else (*rows, N)
    _require_shape("residual", residual, shape, "float32")
    residual = residual.swapaxes(-1, -2) if swapped else residual
    return [output.reshape(-1, N, V), residual.reshape(-1, N)]


def with_padding(send: Send, results: Sequence[Any], rows: int, order: Sequence[int] = ()) -> Any:
    """What `by_row` gave, as the contract's results. Padding is not judged, so any row will do."""
    order = list(order or range(len(results[0])))
    output, *residual = (x[order + order[-1:] * (rows - len(order))] for x in results)
    if send.traits["residual_swapped"]:
        residual = [x.swapaxes(0, 1) for x in residual]
    return (output, *residual) if residual else output


def unwritten(query: Any, value: Any) -> Any:
    """For `out`. It holds NaN, so that what the function does not write shows."""
    shape = (*query.shape[:-1], value.shape[-1])
    if hasattr(query, "new_full"):
        return guarded("out", query.new_full(shape, float("nan")))
    return guarded("out", library_of_array(query).full(shape, float("nan"), query.dtype))


def residual_beside(out: Any, returned: Any) -> Any:
    """Of a function that fills `out`, or None. It may return `out` too, before the residual."""
    parts = returned if isinstance(returned, tuple | list) else [returned]
    return next((x for x in parts if x is not out), None)


def filling(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """It returns the output that the function writes into `name`, and then what else that gives."""

    def returning(query: Any, *others: Any, **keywords: Any) -> Any:
        out = unwritten(query, others[1] if others[1:] else query)
        returned = function(query, *others, **keywords, **{name: out})
        residual = residual_beside(out, returned)
        return out if residual is None else (out, residual)

    return returning


def _require_shape(name: str, result: Any, shape: tuple[int, ...], dtype: str) -> None:
    fault = type_fault(name, result, shape, [dtype])
    if fault and fault[0] == "shape":
        raise WrongResult(*fault)
