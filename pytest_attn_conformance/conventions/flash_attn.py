"""The signatures of FlashAttention 2 to 4 and of vLLM's fork: dense, varlen and with a KV cache."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from ..errors import Unsupported
from ._form import Callee, Form, Send
from ._rows import (
    BY_ROW,
    EAGER,
    by_row,
    integers,
    left_window,
    library_of_array,
    never_paged,
    query_counts,
    ragged_batch,
    values_in,
    wanted_results,
    with_padding,
    without_padding,
)

_OPTIONS = {
    "dropout_rate": "dropout_p",
    "scale": "softmax_scale",
    "is_causal": "causal",
    "local_window_size": "window_size",
    "logit_softcap": "softcap",
    "sinks": "learnable_sink s_aux sinks",
    "return_residual": "return_softmax_lse return_lse return_attn_probs",
    "alibi_slopes": "alibi_slopes",
    "attention_chunk": "attention_chunk",
}
_VARLEN = {
    "query_starts": "cu_seqlens_q",
    "key_value_starts": "cu_seqlens_k",
    "max_query_length": "max_seqlen_q",
    "max_key_value_length": "max_seqlen_k",
}
_TABLE = "block_table page_table"
_OFF = {"dropout_rate": 0.0, "is_causal": False, "logit_softcap": 0.0, "return_residual": False}
_OFF["attention_chunk"] = 0


def _with_open_sides(send: Send, options: dict[str, Any], T: int, S: int) -> dict[str, Any]:
    """A side that reaches far past the sequence is passed as unbounded, so that both get tried."""
    if (window := options.get("local_window_size")) is None:
        return options
    sides = zip((window, window) if isinstance(window, int) else window, (S, T), strict=True)
    window = tuple(
        send.traits["open"] if send.traits["opens"] and n > 2 * m else n for n, m in sides
    )
    return options | {"local_window_size": window}


def _dense(send: Send, query: Any, key: Any, value: Any, **options: Any) -> Any:
    options = _with_open_sides(send, options, query.shape[1], key.shape[1])
    return wanted_results(send(query, key, value, **options), options)


def _varlen(send: Send, query: Any, key: Any, value: Any, *starts: Any, **options: Any) -> Any:
    longest = options.get("max_query_length", len(query))
    options = _with_open_sides(
        send, options, longest, options.get("max_key_value_length", len(key))
    )
    options |= {"query_starts": starts[0], "key_value_starts": starts[1]}
    if not send.traits["eager"]:
        return wanted_results(send(query, key, value, **options), options)
    Q, R = (int(x[-1]) for x in starts)  # The family has no padding rows.
    returned = send(query[:Q], key[:R], value[:R], **options)
    return with_padding(
        send, by_row(send, returned, query[:Q], value.shape[-1], options), len(query)
    )


def _varlen_paged(send: Send, query: Any, *arrays: Any, **options: Any) -> Any:
    (keys, _, table, starts, lengths), values = arrays, values_in(send, *arrays[:2])
    roles, real = ragged_batch(table, starts, lengths), query[: int(starts[-1])]
    if not len(real):
        raise Unsupported("FlashAttention is never called with no query")
    if not send.names["key_lengths"]:
        roles["key_value_starts"] = integers([0, *accumulate(lengths.tolist())], lengths)
    returned = send(real, keys, values, **roles, **left_window(without_padding(options, len(real))))
    return with_padding(send, by_row(send, returned, real, values.shape[-1], options), len(query))


def _with_kvcache(send: Send, query: Any, *arrays: Any, **options: Any) -> Any:
    """Without starts it takes [B,T,N,H], so the sequences with T queries make one call."""
    (keys, _, table, starts, lengths), values = arrays, values_in(send, *arrays[:2])
    counts, first, options = query_counts(starts), starts.tolist(), left_window(options)
    new = {name: options.pop(name) for name in ("new_key", "new_value") if name in options}
    with_rows = new | {name: options.pop(name) for name in BY_ROW if name in options}
    cached = lengths - integers(counts, lengths) if new else lengths
    groups = [[b for b, n in enumerate(counts) if n == T] for T in sorted(set(counts))[::-1]]
    takes_starts = send.names["query_starts"] and (send.names["new_starts"] or not new)
    if ragged := takes_starts and len(groups) > 1:
        groups = [list(range(len(counts)))]
        options |= {"query_starts": starts, "max_query_length": max(counts)}
        options |= {"new_starts": starts} if new else {}
    parts, order = [], list[int]()
    for group in groups:
        order += (rows := [row for b in group for row in range(first[b], first[b + 1])])
        # A slice keeps the strides that the case is about.
        chosen, batch = (rows, group) if len(groups) > 1 else (slice(len(rows)), slice(None))
        shape = (-1,) if ragged else (len(group), -1)
        real, *others = (
            x[chosen].reshape(*shape, *x.shape[1:]) for x in (query, *with_rows.values())
        )
        roles = dict(zip(with_rows, others, strict=True))
        roles |= {"page_table": table[batch], "cached": cached[batch]}
        returned = send(real, keys, values, **roles, **options)
        parts.append(by_row(send, returned, real, values.shape[-1], options))
    joined = [library_of_array(query).concatenate(x) for x in zip(*parts, strict=True)]
    places = sorted(range(len(order)), key=order.__getitem__)
    results = with_padding(send, joined, len(query), places)
    return (*(results if len(joined) > 1 else [results]), keys, values) if new else results


def form(callee: Callee) -> Form:
    default = callee.defaults.get("window_size")
    unbounded = None if isinstance(default, tuple) and None in default else -1
    ours = (None, "sinks", "alibi_slopes", "attention_chunk")  # The contract has these names too.
    named = [names for names in _OPTIONS.values() if callee.find(names) not in ours]
    is_fork, layout = bool(callee.find("fa_version")), callee.declared.get("layout")
    # A window that is one number is not the family's, and libraries count it in several ways.
    options = _OPTIONS | ({"local_window_size": ""} if isinstance(default, int) else {})
    dense = Form(
        "attention",
        "[B,N,T,H]" if layout == "BNTH" else "[B,T,N,H]",
        _dense,
        options,
        _OFF | {"local_window_size": (unbounded, unbounded)},
        declared={
            "dtypes": ["bfloat16", "float16"],
            "causal_alignment": "bottom-right",
            "gradients": not (is_fork or callee.find("cache_seqlens")),
            "strict": ["empty-rows"],
            "loose": ["residual-empty", *["residual-layout"] * (layout != "BNTH")],
            "unsupported": ["unbatched", "dropout" if is_fork else "dropout+softcap"],
            # FlashAttention's own kernels scale the -inf of a hidden key, which then becomes NaN.
            "on": {"gpu": {"unsupported": ["scale-zero|scale-negative"]}},
        },
        traits={
            "open": unbounded,
            "opens": not {"layout", "causal_alignment"} & {*callee.declared},
        },
        certain=len(named) > 1 or "softmax_scale" in named or isinstance(default, tuple),
        unnamed=() if named else ("softmax_scale", "causal", "window_size", "softcap"),
    )
    has_starts, has_cache = callee.find("cu_seqlens_q"), callee.find("cache_seqlens")
    only_paged = (
        has_cache or not callee.find("cu_seqlens_k") or callee.requires(callee.find(_TABLE))
    )
    if (
        callee.find(_TABLE)
        and (has_starts or has_cache)
        and (only_paged or callee.operator == "paged")
    ):
        return _paged(callee, dense)
    if has_cache:  # With no table, a cache is a batch of keys with their lengths.
        always = ["!kv-lengths"] * callee.requires("cache_seqlens")
        declared = {**dense.declared, "unsupported": [*dense.declared["unsupported"], *always]}
        names = options | {"key_value_seq_lengths": "cache_seqlens"}
        return replace(dense, names=names, declared=declared, certain=True)
    if not (has_starts and callee.find("cu_seqlens_k")):
        return dense
    return replace(
        dense,
        query="[Q,N,H]",
        call=_varlen,
        names=_VARLEN | options,
        declared={**dense.declared, "layout": "packed"},
        traits={**dense.traits, "eager": callee.framework in EAGER},
        note='its page table is not passed; --paged-impl or operator="paged" checks that'
        * bool(callee.find(_TABLE)),
        certain=True,
    )


def _paged(callee: Callee, dense: Form) -> Form:
    names: dict[str, str] = _VARLEN | {"page_table": _TABLE, "key_lengths": "seqused_k"}
    declared = {
        "dtypes": dense.declared["dtypes"],
        "on": dense.declared["on"],
        "cache_dtypes": [],
        "loose": ["residual-empty", "residual-layout"],
    }
    declared["unsupported"] = ["head-dim-512", *never_paged(callee.framework)]
    if callee.find(_TABLE) == "block_table":  # Version 2 takes multiples of 256; the fork, of 16.
        declared["page_sizes"] = [16, 48, 256] if callee.find("seqused_k") else [256, 512]
    if has_cache := bool(callee.find("cache_seqlens")):
        names |= {"cached": "cache_seqlens", "new_starts": "cu_seqlens_k_new"}
        names |= {"new_key": "k", "new_value": "v"} if "k" in list(callee.defaults)[3:] else {}
        declared["unsupported"] += ["empty-sequences", *["write"] * ("latent" in callee.declared)]
    is_vllms = callee.find("block_table") and not (has_cache or callee.find("cu_seqlens_k"))
    return replace(
        dense,
        operator="paged",
        query="[B,T,N,H]" if has_cache else "[Q,N,H]",
        call=_with_kvcache if has_cache else _varlen_paged,
        names={**names, **dense.names},
        off={**dense.off, "is_causal": True},
        declared=declared,
        certain=not is_vllms,
        note="a cache with no page table is not checked"
        * (has_cache and not callee.requires(callee.find(_TABLE))),
        frameworks=EAGER,
    )
