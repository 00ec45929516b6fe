"""Known ways to misread the paged contract, each as the call that the code really answers."""

from collections.abc import Iterator

import numpy as np

from ...core.call import Call
from ..attention.misreadings import of_the_options, of_the_residual, of_the_scale
from ..attention.visibility import in_sequences


def misreadings(call: Call) -> Iterator[tuple[str, Call]]:
    """Each description completes "matches the oracle when ..."."""
    arrays, options = call.arrays, call.options
    (_, L, K, _), N, table = (
        arrays["key_pages"].shape,
        arrays["query"].shape[1],
        arrays["page_table"],
    )
    queries, lengths = np.diff(arrays["query_starts"]), arrays["key_lengths"]
    with_arrays = call.with_arrays

    yield from call.ignoring(("scale", "local_window_size", "logit_softcap", "sinks"))
    is_latent = "value_pages" not in arrays
    yield from call.ignoring(("key_scale", *["value_scale"] * (not is_latent)))
    yield from call.ignoring(("is_causal", "tree_mask", "key_indices"))
    yield from of_the_options(call, K)
    yield from _of_the_selections(call)
    yield from _of_a_latent_cache(call) if is_latent else ()
    yield from of_the_scale(call)
    yield from of_the_residual(call)
    for text, step in (("short", -1), ("too long", 1)) if "local_window_size" in options else ():
        window = options["local_window_size"] + step
        yield f"the window is one {text}", call.with_options(local_window_size=window)

    yield (
        "queries stand at the start of their sequence",
        call.with_reading(positions_from_zero=True),
    )
    yield "queries see their sequence's later tokens", call.with_options(is_causal=False)
    if "new_key" in arrays:
        yield "the cache is read before the write", call.with_reading(reads_before_writing=True)
    for text, more in (
        ("is one short", -1),
        ("is one too long", 1),
        ("leaves out the queries' own tokens", queries),
    ):
        moved = (lengths + more).clip(queries, table.shape[1] * L)
        yield f"key_lengths {text}", with_arrays(key_lengths=moved)

    for text, wrong in (
        ("page_table is ignored", np.arange(table.size).reshape(table.shape)),
        ("a sequence's pages follow its first one", table[:, :1] + np.arange(table.shape[1])),
        ("every sequence gets the first one's pages", np.broadcast_to(table[:1], table.shape)),
    ):
        yield text, with_arrays(page_table=wrong.clip(0, len(arrays["key_pages"]) - 1))

    if "key_scale" in arrays and not is_latent:
        scales = {name: arrays[name] for name in ("key_scale", "value_scale")}
        key, value = scales.values()
        yield "both scales are ignored", with_arrays(**dict.fromkeys(scales, np.ones(())))
        yield "the two scales are swapped", with_arrays(key_scale=value, value_scale=key)
        yield "values get the keys' scale", with_arrays(value_scale=key)
        yield (
            "pages are divided by their scale",
            with_arrays(key_scale=1 / key, value_scale=1 / value),
        )
        if key.ndim:
            first = {name: np.broadcast_to(x[..., :1], x.shape) for name, x in scales.items()}
            yield "every head gets the first one's scale", with_arrays(**first)

    if 1 < K < N and "new_key" not in arrays:
        having = (name for name in arrays if "K" in call.axes[name])
        tiled = {n: arrays[n].take(np.arange(N) % K, call.axes[n].index("K")) for n in having}
        yield "key heads are tiled (n % K), not repeated", with_arrays(**tiled)


def _of_the_selections(call: Call) -> Iterator[tuple[str, Call]]:
    arrays, starts = call.arrays, call.arrays["query_starts"]
    rows = np.arange(len(arrays["query"]))
    sequence, place_in_it, _ = in_sequences(starts, rows)
    if "tree_mask" in arrays:
        same = arrays["tree_mask"][place_in_it]
        yield "every sequence gets the first one's tree", call.with_arrays(tree_mask=same)
    if "key_indices" in arrays:
        indices = arrays["key_indices"]
        first = starts[sequence]
        place, count = np.arange(indices.shape[1]), (indices >= 0).sum(1, keepdims=True)
        for text, wrong in (
            ("end at the first -1", np.where(np.minimum.accumulate(indices, 1) < 0, -1, indices)),
            ("are taken to have all -1 at the end", np.where(place < count, indices, -1)),
            ("are those of the sequence's first query", indices[first]),
            ("take 0 for no key", np.where(indices > 0, indices, -1)),
        ):
            yield f"key_indices {text}", call.with_arrays(key_indices=wrong)


def _of_a_latent_cache(call: Call) -> Iterator[tuple[str, Call]]:
    query, V = call.arrays["query"].copy(), call.results["output"][0][-1]
    query[..., V:] = 0
    yield "the logits leave out the channels past the value's", call.with_arrays(query=query)
    if "scale" not in call.options:
        yield "the default scale is V ** -0.5", call.with_options(scale=V**-0.5)
    if "new_key" not in call.arrays:
        last = call.arrays["key_pages"][..., -V:]
        yield "a value is the last channels of its key", call.with_arrays(value_pages=last)
