"""Every batch and table that the plan makes keeps the contract, and is what its name says."""

from functools import cache

import numpy as np
import pytest

from benchmarks.detection.paged import paged_checker
from pytest_attn_conformance.operators.paged import allocator, layout, scheduler, sizes
from pytest_attn_conformance.operators.paged.axes import LAYOUTS, SHAPES, SIZED_SHAPES
from pytest_attn_conformance.operators.paged.visibility import visible_and_added

ODD_SHAPES = [(1, 1, 1), (2, 2, 3), (2, 5, 2), (7, 3, 40), (3, 900, 20)]


def laid_out(name, B=7, Q=44, S=150, L=16, window=5, scratch=False):
    size, stream = sizes.derived({"B": B, "Q": Q, "S": S, "L": L}), np.random.RandomState(0)
    (batch,) = scheduler.batches(name, size, window, Q, stream)
    free = allocator.free_pages(size["P"], scratch, nan=L == 1)
    return size, batch, allocator.page_table(name, size, batch, free, stream)


@cache
def call_of(name, data="ordinary"):
    checker = paged_checker()
    case = checker.suite.case(f"core[{name}]")
    (run,) = (run for run in checker.suite.space.on_each_input(case) if run["data"] == data)
    return checker.workload(run).calls[0]


def test_each_layout_fits_and_no_written_page_is_shared():
    for B, Q, S in (*SHAPES.values(), *SIZED_SHAPES.values(), *ODD_SHAPES):
        for name, L in ((n, L) for n in ("ordinary", *LAYOUTS) for L in (1, 7, 16, 256)):
            size, batch, table = laid_out(name, B, Q, S, L, scratch=L == 7)
            where = (name, size)
            assert batch.queries.min() >= 0 and batch.queries.sum() <= Q, where
            assert batch.cached.min() >= 0 and batch.lengths.max() <= size["M"] * L, where
            assert table.min() >= -(name == "negative-entries") and table.max() < size["P"], where
            first = np.arange(size["M"]) * L
            used = first < batch.lengths[:, None]
            written = used & (first + L > batch.cached[:, None]) & (batch.queries > 0)[:, None]
            assert (np.bincount(table[used], minlength=1)[table[written]] == 1).all(), where
            assert L != 7 or 0 not in table[used], where
            if Q >= B and not name.startswith("empty"):
                assert batch.queries.min() >= 1, where


def test_batches_are_what_their_names_say():
    batch = {name: laid_out(name)[1] for name in ("ordinary", *LAYOUTS)}
    assert (batch["only-decode"].queries == 1).all()
    assert not batch["only-prompts"].cached.any() and batch["only-prompts"].queries.sum() == 44
    assert batch["only-chunks"].cached.all() and batch["only-chunks"].queries.max() > 5
    assert set(batch["only-drafts"].queries) == {4}
    assert len(set(batch["only-drafts-uneven"].queries)) > 2
    assert batch["ordinary"].queries.sum() < 44 and not batch["ordinary"].cached.all()
    assert batch["short-beside-long"].lengths.max() == 160
    assert batch["short-beside-long"].lengths.min() <= 2
    for name, rest in (("full", 0), ("one", 1), ("short", 15)):
        assert set(batch[f"last-page-{name}"].lengths % 16) == {rest}
    assert not batch["empty-sequences"].lengths[[0, 2, 3]].any()
    assert batch["empty-sequences-last"].queries.tolist() == [1, 1, 1, 1, 1, 0, 0]
    idle = batch["empty-sequences-cached"]
    assert idle.lengths[idle.queries == 0].all() and not idle.queries.all()


def test_tables_are_what_their_names_say():
    def pages(name):
        _, batch, table = laid_out(name)
        return [row[: -(-n // 16)].tolist() for row, n in zip(table, batch.lengths, strict=True)]

    ordinary = np.concatenate(pages("ordinary")).tolist()
    assert {0, 72} <= set(ordinary) and len(set(ordinary)) == len(ordinary)
    assert ordinary != sorted(ordinary)
    assert (np.diff(np.concatenate(pages("pages-in-order"))) == 1).all()
    nearly = pages("pages-nearly-in-order")[0]
    assert nearly[1] != 1 and [nearly[0], 1, *nearly[2:]] == list(range(len(nearly)))
    assert pages("shared-prefix")[0][0] == pages("shared-prefix")[1][0]
    assert len({row[0] for row in pages("shared-prefix-all")}) == 1


@pytest.mark.parametrize("name", ["window-short", "write", "int8+scales-token"])
def test_nan_lies_in_every_slot_that_no_query_needs_and_in_no_other(name):
    call = call_of(name, "nan-padding")
    arrays = call.arrays
    holder = arrays.get("value_scale", arrays["value_pages"])
    nan = np.isnan(layout.by_slot(holder).reshape(73 * 16, -1)).all(1)
    seen = ((s, visible_and_added(call, s)[0].any((0, 1))) for s in layout.of_call(arrays))
    needed = {slot for s, keys in seen for slot in s.slots[: s.length][keys]}
    if name == "write":
        needed -= set(layout.written_slots(arrays))
    assert set(np.flatnonzero(~nan)) == needed
    assert nan[:16].all() and nan[-16:].all()  # Where an index of 0 or -1 leads.


def test_scales_are_far_from_one_and_differ_by_head_and_between_keys_and_values():
    arrays = call_of("int8+scales-head").arrays
    scales = np.sort([*arrays["key_scale"], *arrays["value_scale"]])
    assert scales.max() < 0.3 and (scales[1:] / scales[:-1] > 1.1).all()
    assert call_of("float8+scales-tensor", "large-scales").arrays["key_scale"] > 10
