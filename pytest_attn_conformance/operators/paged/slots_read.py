"""Reads back from a function which slots a query really read.

With queries of zero every slot that is read has the same weight, and one-hot values show those
weights. A pattern is reported only if it accounts for what the function gave.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.call import Arrays, Call, Rerun
from ...core.findings import KeysSeen
from ...core.precision import Precision
from ..attention.keys_seen import SHOWN, least_weight
from ..attention.reading import ADDED
from . import layout, oracle
from .description import stretches
from .visibility import visible_and_added

MOST_ELEMENTS = 2e8
"""Of the value pages, over all the runs that it takes."""


def read(calls: Sequence[Call], run: Rerun, wrong: Arrays, precision: Precision) -> KeysSeen | None:
    (call,), arrays = calls, calls[0].arrays
    (P, L, K, _), V = arrays["key_pages"].shape, call.results["output"][0][-1]
    if "output" not in wrong or (P * L) ** 2 * K > MOST_ELEMENTS:
        return None
    got, expected = wrong["output"].astype(np.float64), oracle.answers(call, precision)["output"]
    misses = ~(abs(got - expected.want) <= expected.bound) & np.isfinite(expected.bound)
    row, head = map(int, np.unravel_index(misses.any(-1).argmax(), misses.shape[:2]))
    s = next((s for s in layout.of_call(arrays) if row in s.rows), None)
    if s is None:
        return None

    blocks = [
        run([_one_hot(call, start)])[0]["output"][s.rows, head] for start in range(0, P * L, V)
    ]
    (seen, added), own = visible_and_added(call, s), s.slots[: s.length]
    should, i = np.zeros((len(s.rows), len(s.slots)), bool), row - s.rows[0]
    should[:, : s.length], bias = seen[head % len(seen)], np.zeros((len(s.rows), P * L))
    bias[:, own] = 0 if added is None else added[head]
    least = least_weight(bias, P * L, precision)
    saw = np.concatenate(blocks, axis=-1)[:, : P * L].astype(np.float32) > least
    saw[:, own] = np.where(least[:, own] > 0, saw[:, own], should[:, : s.length])
    slots, right = np.flatnonzero(saw[i]), s.slots[should[i]]
    if not len(slots) or set(slots) == set(right):
        return None
    cache, logits = oracle.after_the_write(call), {ADDED: bias[i, slots]}
    theirs = oracle.attend(call, cache, s.rows[[i]], slots, logits, precision)["output"]
    if not (abs(got[row, head] - theirs.want[0, head]) <= theirs.bound[0, head]).all():
        return None

    said = [
        f"{verb} {_slots(differing, L)}"
        for verb, differing in (
            ("also read", np.setdiff1d(slots, right)),
            ("did not read", np.setdiff1d(right, slots)),
        )
        if len(differing)
    ]
    sentence = (
        f"row {row} stands at position {s.positions[i]} of sequence {s.index}, and should read "
        f"keys {stretches(np.flatnonzero(should[i]))}; it {', and '.join(said)}"
    )
    return _drawn(f"keys read by sequence {s.index}, head {head}", sentence, s, i, saw, should)


def _one_hot(call: Call, start: int) -> Call:
    """The call with level logits, in which slot `start + h` has the value of feature h."""
    arrays = dict(call.arrays)
    for name in arrays.keys() & {"query", "key_pages", "new_key", "sinks", "alibi_slopes"}:
        arrays[name] = np.zeros_like(arrays[name])
    for name in arrays.keys() & {"key_scale", "value_scale"}:
        arrays[name] = np.ones_like(arrays[name])
    name, V = layout.stored(arrays)[-1], call.results["output"][0][-1]
    arrays[f"{name}_pages"] = pages = np.zeros_like(arrays[f"{name}_pages"])
    P, L, _, H = pages.shape
    layout.by_slot(pages)[start : start + V] = np.eye(min(V, P * L - start), H)[:, None]
    if "new_key" in arrays:
        slots = layout.written_slots(arrays)
        arrays[f"new_{name}"] = new = np.zeros_like(arrays[f"new_{name}"])
        new[: len(slots)] = layout.by_slot(pages)[slots].astype(np.float32)
        layout.by_slot(pages)[slots] = 0
    return replace(call, arrays=arrays)


def _slots(slots: np.ndarray, L: int) -> str:
    pages = list(dict.fromkeys(slots // L))
    places = {page: slots[slots // L == page] % L for page in pages[:3]}
    texts = [
        f"slot{'s' * (len(x) > 1)} {stretches(x)} of page {page}" for page, x in places.items()
    ]
    return " and ".join(texts) + f" and slots of {len(pages) - 3} more pages" * (len(pages) > 3)


def _drawn(
    title: str, sentence: str, s: layout.Sequence, i: int, saw: np.ndarray, should: np.ndarray
) -> KeysSeen:
    """The sequence's queries against its own keys. A slot outside its table has no place here."""
    first_mention = np.isin(np.arange(len(s.slots)), np.unique(s.slots, return_index=True)[1])
    by_key = saw[:, s.slots] & first_mention
    if not (differs := by_key[i] != should[i]).any():
        return KeysSeen(title, sentence, 0, 0, [])
    marks = np.array(list(".-+#"))[2 * by_key + should]
    top, left = max(i - SHOWN[0] // 4, 0), max(int(differs.argmax()) - SHOWN[1] // 4, 0)
    rows = ["".join(row) for row in marks[top : top + SHOWN[0], left : left + SHOWN[1]]]
    return KeysSeen(title, sentence, int(s.positions[top]), left, rows)
