"""What a failed paged call looked like: its layout, and where a write went astray."""

from collections.abc import Iterable, Iterator

import numpy as np

from ...core.call import Arrays, Call
from ..attention import empty_rows
from . import layout
from .visibility import visible_and_added

SHOWN_SEQUENCES, SHOWN_PAGES = 8, 10


def describe(call: Call, results: Arrays, wrong: Arrays) -> list[str]:
    lines = [f"in step {call.reading.step} of the generation"] if call.reading.step else []
    for name in ("key", "value"):
        if f"{name}_pages" in wrong:
            lines += _write(call.arrays, name, results[f"{name}_pages"], wrong[f"{name}_pages"])
    rows = wrong["output"].any((1, 2)) | np.any(wrong.get("residual", [[False]]), 1)
    lines += _selection(call.arrays, int(rows.argmax())) if rows.any() else ()
    return [*lines, *_layout(call.arrays, rows, bool(call.sample))]


def fault(call: Call, results: Arrays, wrong: Arrays) -> str | None:
    """A name for it, if only rows that see no key are wrong."""
    if (name := empty_rows.first_wrong(wrong)) is None:
        return None
    bad = np.asarray(wrong[name].reshape(*wrong[name].shape[:2], -1).any(-1))
    for s in (s for s in layout.of_call(call.arrays) if bad[s.rows].any()):
        chosen = np.flatnonzero(bad[s.rows].any(1))[: empty_rows.MOST_ROWS]
        if (visible_and_added(call, s, chosen)[0].any(-1).T & bad[s.rows[chosen]]).any():
            return None
    return empty_rows.named(name, results[name][wrong[name]])


def _selection(arrays: Arrays, row: int) -> Iterator[str]:
    if "tree_mask" in arrays:
        marked = stretches(np.flatnonzero(arrays["tree_mask"][row]))
        yield f"the tree_mask of row {row}, the first that is wrong, holds the new tokens {marked}"
    if "key_indices" in arrays:
        holes = stretches(np.flatnonzero(arrays["key_indices"][row] < 0))
        width = arrays["key_indices"].shape[1]
        yield f"the {width} key_indices of row {row}, the first that is wrong, are -1 at: {holes}"


def stretches(numbers: Iterable[int]) -> str:
    """Such as `0-3, 7`, for rising numbers."""
    values = np.fromiter(numbers, int)
    runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run)]
    return ", ".join(texts if len(texts) <= 6 else [*texts[:4], "...", texts[-1]]) or "none"


def _layout(arrays: Arrays, wrong_rows: np.ndarray, sampled: bool) -> Iterator[str]:
    sequences, (P, L, _, _) = layout.of_call(arrays), arrays["key_pages"].shape
    padding = len(wrong_rows) - arrays["query_starts"][-1]
    yield f"layout: {len(sequences)} sequences, {P} pages of {L}, {padding} padding rows"
    first = next((s.index for s in sequences if wrong_rows[s.rows].any()), 0)
    top = max(min(first - 1, len(sequences) - SHOWN_SEQUENCES), 0)
    table = [["sequence", "rows", "wrong rows" + " in a sample" * sampled, "keys", "pages"]]
    for s in sequences[top : top + SHOWN_SEQUENCES]:
        pages = list(map(str, s.slots[: s.length : L] // L))
        if len(pages) > SHOWN_PAGES:
            pages[SHOWN_PAGES - 2 : -1] = ["..."]
        rows = stretches(s.rows), stretches(s.rows[wrong_rows[s.rows]])
        table.append([str(s.index), *rows, str(s.length), " ".join(pages)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        yield "  " + "  ".join(map(str.ljust, cells, widths)).rstrip()


def _write(arrays: Arrays, name: str, got: np.ndarray, wrong: np.ndarray) -> Iterator[str]:
    L, targets = got.shape[1], layout.written_slots(arrays)
    before, after = (layout.by_slot(x).astype("f4") for x in (arrays[f"{name}_pages"], got))
    slots = np.flatnonzero(layout.by_slot(wrong).any((1, 2)))

    def place(slot: int) -> str:
        return f"slot {slot % L} of page {slot // L}"

    if len(missed := np.flatnonzero(np.isin(targets, slots))):
        slot = targets[missed[0]]
        untouched = np.array_equal(before[slot], after[slot], equal_nan=True)
        what = "was not written" if untouched else "holds other values"
        yield (
            f"new_{name} is not right in the cache for rows {stretches(missed)}: "
            f"row {missed[0]} belongs in {place(slot)}, which {what}"
        )
    if len(strays := np.setdiff1d(slots, targets)):
        slot = strays[0]
        use = next(
            (
                f"held {name} {position} of sequence {s.index}"
                for s in layout.of_call(arrays)
                for position in np.flatnonzero(s.slots[: s.length] == slot)
            ),
            "is unused",
        )
        sources = np.flatnonzero((arrays[f"new_{name}"].astype("f4") == after[slot]).all((1, 2)))
        row = "".join(f"{'padding ' * int(r >= len(targets))}row {r}" for r in sources[:1])
        yield (
            f"{name}_pages changed in {len(strays):,} of the slots that get no new token: "
            f"{place(slot)} {use}" + f", and now holds {row}" * bool(row)
        )
