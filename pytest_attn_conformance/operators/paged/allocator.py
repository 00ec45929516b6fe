"""Page tables as an allocator leaves them."""

import numpy as np

from ...core.call import Sizes
from .scheduler import Batch


def free_pages(P: int, scratch: bool, nan: bool) -> np.ndarray:
    """If unused slots hold NaN, so do the two pages that an index of 0 or -1 leads to."""
    return np.arange(1, P - 1) if nan else np.arange(int(scratch), P)


def page_table(
    name: str, size: Sizes, batch: Batch, free: np.ndarray, stream: np.random.RandomState
) -> np.ndarray:
    """An entry that no key needs points at any page, another sequence's too."""
    B, M, P, L = (size[letter] for letter in "BMPL")
    used = np.arange(M) * L < batch.lengths[:, None]
    if not name.startswith("pages-"):
        # The first page and the last are in use, since an index of 0 or -1 often stands for none.
        free = np.r_[free[0], free[-1], stream.permutation(free[1:-1])]
        free = stream.permutation(free[: used.sum()])
    table = stream.randint(0, P, (B, M))
    if name == "negative-entries":
        table[:] = -1
    table[used] = free[: used.sum()]

    if name == "pages-nearly-in-order" and M > 2:
        # The first page and the last still look like a run.
        moved, spare = np.flatnonzero(used[:, 2]), free[used.sum() :]
        table[moved[: len(spare)], 1] = spare[: len(moved)]
    if name.startswith("shared-prefix"):
        whole = batch.cached // L  # No one writes to these.
        for b in range(1, B):
            shared = min(whole) if name == "shared-prefix-all" else min(whole[b], whole[b // 2])
            table[b, :shared] = table[b // 2, :shared]
    return table.astype(np.int32)
