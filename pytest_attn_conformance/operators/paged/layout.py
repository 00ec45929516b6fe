"""Where each sequence's rows and keys lie: the one reading of the table, starts and lengths.

A slot's number counts through all pages: page x L + its place in the page.
"""

from dataclasses import dataclass

import numpy as np

from ...core.call import Arrays


@dataclass(frozen=True)
class Sequence:
    index: int
    rows: np.ndarray
    """Of the query."""
    length: int
    slots: np.ndarray
    """For every position that its table has room for."""

    @property
    def positions(self) -> np.ndarray:
        """Of its queries."""
        return np.arange(self.length - len(self.rows), self.length)


def sequences(arrays: Arrays, L: int) -> list[Sequence]:
    table, starts, lengths = (arrays[n] for n in ("page_table", "query_starts", "key_lengths"))
    slots = (table[..., None].astype(int) * L + np.arange(L)).reshape(len(table), -1)
    return [
        Sequence(b, np.arange(starts[b], starts[b + 1]), int(lengths[b]), slots[b])
        for b in range(len(table))
    ]


def of_call(arrays: Arrays) -> list[Sequence]:
    return sequences(arrays, arrays["key_pages"].shape[1])


def stored(arrays: Arrays) -> tuple[str, ...]:
    """What has pages of its own. In a latent cache, the values have none."""
    return ("key", "value") if "value_pages" in arrays else ("key",)


def written_slots(arrays: Arrays) -> np.ndarray:
    """The slot of each row that is no padding."""
    return np.concatenate([s.slots[s.positions] for s in of_call(arrays)])


def by_slot(pages: np.ndarray) -> np.ndarray:
    return pages.reshape(-1, *pages.shape[2:])


def scales_at(arrays: Arrays, name: str, slots: np.ndarray) -> np.ndarray:
    """The scale of the "key" or "value" in these slots. It broadcasts to [slots,K,H]."""
    scale = arrays.get(f"{name}_scale", np.ones(())).astype(np.float64)
    return (by_slot(scale)[slots] if scale.ndim == 3 else scale)[..., None]
