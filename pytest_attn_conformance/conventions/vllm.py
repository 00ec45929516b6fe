"""The signature of vLLM's `unified_attention`."""

from math import gcd
from typing import Any

from ..frameworks.eager.bands import guarded
from ._form import OUT, Callee, Form, Send
from ._rows import (
    EAGER,
    left_window,
    library_of_array,
    never_paged,
    query_counts,
    ragged_batch,
    residual_beside,
    unwritten,
    values_in,
)

_NAMES = {
    "out": OUT,
    "query_starts": "cu_seqlens_q",
    "max_query_length": "max_seqlen_q",
    "key_lengths": "seqused_k",
    "max_key_value_length": "max_seqlen_k",
    "scale": "softmax_scale",
    "is_causal": "causal",
    "local_window_size": "window_size",
    "page_table": "block_table",
    "logit_softcap": "softcap",
    "query_scale": "q_descale",
    "key_scale": "k_descale",
    "value_scale": "v_descale",
    "sinks": "sinks",
}
_NEVER_UNNAMED = {
    "quantisation": "kv_quant_mode",
    "alibi_slopes": "alibi_slopes",
    "attention_chunk": "chunk_lookback",
    "tree_mask": "qq_bias",
}
_OFF = {"is_causal": True, "local_window_size": (-1, -1), "logit_softcap": 0.0, "quantisation": 0}
_OFF["attention_chunk"] = -1
_FP8_PER_TENSOR = 1


def _unified(
    send: Send, query: Any, key_pages: Any, value_pages: Any, *batch: Any, **options: Any
) -> Any:
    if "key_scale" in options:
        shape, spread = (len(batch[0]), key_pages.shape[2]), library_of_array(query).broadcast_to
        options |= {name: spread(options[name], shape) for name in ("key_scale", "value_scale")}
        options["quantisation"] = _FP8_PER_TENSOR
    if send.names["attention_chunk"] and "attention_chunk" in options:
        # The window is then the chunk, and a query looks back over no earlier one.
        options |= {"local_window_size": options["attention_chunk"] - 1, "attention_chunk": 0}
    if send.names["tree_mask"] and "tree_mask" in options:
        options["tree_mask"] = _one_tree(options["tree_mask"], batch[1])
    value_pages = values_in(send, key_pages, value_pages)
    out, values = unwritten(query, value_pages), ragged_batch(*batch) | left_window(options)
    values["page_table"] = _widened(batch[0], key_pages.shape[1])
    returned = send(query, key_pages, value_pages, out=out, **values)
    if not send.names["out"]:
        return returned
    return (out, residual_beside(out, returned)) if options.get("return_residual") else out


def _one_tree(mask: Any, query_starts: Any) -> Any:
    """As a bias. All sequences share it, and the one with the most queries has all of its rows."""
    counts, library = query_counts(query_starts), library_of_array(mask)
    n, start = max(counts), int(query_starts[counts.index(max(counts))])
    bias = library.where(mask[start : start + n, :n], 0.0, float("-inf"))
    return guarded("qq_bias", library.asarray(bias, dtype=library.float32))


def _widened(table: Any, L: int) -> Any:
    """The engine's rows hold whole tiles of 128 keys, and its kernel reads a tile's entries."""
    if not (lacking := -table.shape[1] % (128 // gcd(128, L))):
        return table
    library = library_of_array(table)
    zeros = library.tile(0 * table[:, :1], (1, lacking))
    return guarded("the page table", library.concatenate([table, zeros], 1))


def form(callee: Callee) -> Form | None:
    named = all(map(callee.find, ("cu_seqlens_q", "seqused_k", "block_table")))
    if not (named or (callee.is_open and len(callee.defaults) <= 4)):
        return None
    limits = ["tree_mask-few|tree_mask-many"] * bool(callee.find("qq_bias"))
    limits += ["attention_chunk+window|not-causal"] * bool(callee.find("chunk_lookback"))
    return Form(
        "paged",
        "[Q,N,H]",
        _unified,
        _NAMES | _NEVER_UNNAMED,
        _OFF,
        declared={
            "page_sizes": [16, 48, 256],  # Any multiple of 16.
            "cache_dtypes": ["float8_e4m3fn"],
            "scales": ["tensor"],
            # The engine fills the unused entries of a table with 0.
            "unsupported": ["negative-entries", *limits, *never_paged(callee.framework)],
        },
        certain=named and not callee.find("cu_seqlens_k cache_seqlens"),
        frameworks=EAGER,
        unnamed=() if named else tuple(names.split()[0] for names in _NAMES.values()),
    )
