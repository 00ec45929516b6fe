"""A function that takes FlashInfer's page table, and the keywords of its `plan` and `run`."""

from itertools import accumulate
from typing import Any

from ..errors import Unsupported
from ..frameworks.eager.bands import guarded
from ._form import Callee, Form, Send
from ._rows import (
    EAGER,
    by_row,
    integers,
    library_of_array,
    never_paged,
    query_counts,
    values_in,
    with_padding,
    without_padding,
)

_NAMES = {
    "query_starts": "qo_indptr",
    "page_starts": "indptr kv_indptr paged_kv_indptr kv_page_indptr",
    "pages": "indices kv_indices paged_kv_indices kv_page_indices",
    "last_page": "last_page_len kv_last_page_len paged_kv_last_page_len",
    "N": "num_qo_heads",
    "K": "num_kv_heads",
    "H": "head_dim head_dim_qk",
    "V": "head_dim_vo",
    "L": "page_size",
    "query_dtype": "q_data_type",
    "cache_dtype": "kv_data_type",
    "cache_layout": "kv_layout",
    "is_causal": "causal",
    "scale": "sm_scale",
    "local_window_size": "window_left",
    "logit_softcap": "logits_soft_cap",
    "sinks": "sinks",
    "key_scale": "k_scale",
    "value_scale": "v_scale",
    "return_residual": "return_lse",
    "tree_mask": "custom_mask",
}
_OFF = {"cache_layout": "NHD", "is_causal": True, "local_window_size": -1, "logit_softcap": 0.0}
_OFF |= {"key_scale": 1.0, "value_scale": 1.0, "return_residual": False}


def _with_page_lists(
    send: Send, query: Any, key_pages: Any, value_pages: Any, *batch: Any, **options: Any
) -> Any:
    (table, query_starts, key_lengths), (_, L, K, H) = batch, key_pages.shape
    lengths, library = key_lengths.tolist(), library_of_array(query)
    value_pages = values_in(send, key_pages, value_pages)
    V, counts = value_pages.shape[-1], [-(-length // L) for length in lengths]
    pages = [page for row, n in zip(table.tolist(), counts, strict=True) for page in row[:n]]
    values = {
        "query_starts": query_starts,
        "page_starts": integers([0, *accumulate(counts)], table),
        "pages": integers(pages, table),
        "last_page": integers([(length - 1) % L + 1 for length in lengths], table),
        **{"N": query.shape[1], "K": K, "H": H, "V": V, "L": L},
        **{"query_dtype": query.dtype, "cache_dtype": key_pages.dtype},
    }
    if "sinks" in options:
        options["sinks"] = library.asarray(options["sinks"], dtype=library.float32)
    if send.names["tree_mask"] and "tree_mask" in options:
        options["tree_mask"] = _flattened(options["tree_mask"], query_starts, lengths)
    cache = [key_pages, value_pages]
    if send.traits["cache"] == "stacked" and V != H:
        raise Unsupported("keys and values of two widths cannot be stacked")
    if send.traits["cache"] != "apart":
        cache = [library.stack(cache, 1) if send.traits["cache"] == "stacked" else tuple(cache)]
    real = query[: int(query_starts[-1])]
    by_rows = options if send.names["tree_mask"] else without_padding(options, len(real))
    returned = send(real, *cache, **values, **by_rows)
    return with_padding(send, by_row(send, returned, real, V, options), len(query))


def _flattened(tree_mask: Any, query_starts: Any, lengths: list[int]) -> Any:
    """Each query's row over all of its sequence's keys, end to end."""
    library, parts = library_of_array(tree_mask), []
    for start, n, length in zip(
        query_starts.tolist(), query_counts(query_starts), lengths, strict=False
    ):
        own = tree_mask[start : start + n, :n]
        prefix = library.tile(own[:, :1] | True, (1, length - n))
        parts.append(library.concatenate([prefix, own], 1).reshape(-1))
    return guarded("custom_mask", library.concatenate(parts))


def form(callee: Callee) -> Form | None:
    if not all(callee.find(_NAMES[role]) for role in ("page_starts", "pages", "last_page")):
        return None
    second, cache = list(callee.defaults)[1], "apart"
    if "kv" in second:  # FlashInfer takes a pair or one array. An annotation may rule one out.
        wanted = callee.annotations.get(second, "tuple").lower()
        cache = "pair" if "tuple" in wanted else "stacked"
    return Form(
        "paged",
        "[Q,N,H]",
        _with_page_lists,
        _NAMES,
        _OFF,
        declared={
            "dtypes": ["bfloat16", "float16"],
            "head_dims": None if "latent" in callee.declared else [64, 128, 256],
            "decode_only": not callee.find("qo_indptr"),
            "cache_dtypes": ["float8_e4m3fn"],
            "scales": ["static"],
            "loose": ["residual-base"],
            # A last page holds at least one key.
            "unsupported": ["empty-sequences", *never_paged(callee.framework)],
        },
        traits={"cache": cache},
        certain=True,
        frameworks=EAGER,
        leading=3 if cache == "apart" else 2,
    )
