"""Each kind of fault is caught by the case that is meant for it, and explained. All in NumPy."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.detection.paged import in_numpy, paged_checker
from benchmarks.detection.paged_model import Kernel, as_function
from pytest_attn_conformance import paged_attention_impl
from pytest_attn_conformance.core import outcome
from pytest_attn_conformance.report import failure, keys_picture

base = cache(paged_checker)
DECODE_WITH_ALL = "bfloat16+decode+gqa+scale-custom+window-long+softcap+sinks+residual+write"


def result(kernel, name, data="ordinary", diagnose=False):
    checker = in_numpy(base(input=data, diagnose=diagnose), as_function(kernel))
    case = checker.suite.case(f"core[{name}]")
    return outcome.conclude(checker, case, []).result


class NoSoftcapInDecode(Kernel):
    def cap(self, logits):
        return logits if self.decode else super().cap(logits)


class NoSinksInPrefill(Kernel):
    def sink_logits(self, s):
        return super().sink_logits(s) if (self.lengths > self.counts).any() else -np.inf


class WindowFromTheTile(Kernel):
    def first_key(self, s):
        first = super().first_key(s)
        return first + (first % 64 == 63)


class PagesFollowTheFirst(Kernel):
    def read_slots(self, s, j):
        pages = (self.table[s.index, 0] + j // self.page_size).clip(max=len(self.key_pages) - 1)
        return pages * self.page_size + j % self.page_size


class SlotByBits(Kernel):
    def slots(self, s, j):
        return self.page_slots(s, j // self.page_size, j & (self.page_size - 1))


class GroupOfWholeTiles(Kernel):
    def attend(self, s):
        output, residual = super().attend(s)
        output[:, self.group // 16 * 16 or self.group : self.group] = 0
        return output, residual


class EmptyOnesAreNotCounted(Kernel):
    def sequences(self):
        return [s._replace(index=n) for n, s in enumerate(super().sequences())]


class EmptySplitCounts(Kernel):
    def normalize(self, mixed, total):
        return mixed / (total + (self.lengths.max() > 2000 and self.lengths.min() < 4))


class FirstHeadsScale(Kernel):
    def scales(self, scale, slots):
        return scale.flat[0]


class WritesPadding(Kernel):
    def destinations(self):
        rows, slots = super().destinations()
        return np.arange(len(self.query)), np.r_[np.zeros(len(self.query) - len(rows), int), slots]

    def write(self, pages, new, scale):
        real = self.starts[-1]
        return super().write(pages, np.concatenate([new[real:], new[:real]]), scale)


class WritesPastThePage(Kernel):
    def destinations(self):
        runs = [self.slots(s, s.positions[:1]) + np.arange(s.queries) for s in self.sequences()]
        last = self.key_pages[..., 0, 0].size - 1
        return np.arange(self.starts[-1]), np.concatenate(runs).clip(max=last)


class Truncates(Kernel):
    def quantize(self, new, scales):
        return super().quantize(new, scales) if self.fp8 else np.trunc(new / scales).clip(-128, 127)


class Wraps(Kernel):
    def quantize(self, new, scales):
        return np.rint(new / scales).astype(int).astype(np.int8)


class LoadsWholePages(Kernel):
    def span(self, s):
        return np.arange(-(-s.length // self.page_size) * self.page_size)


class SeesOneMore(Kernel):
    def span(self, s):
        return np.arange(s.length + 1)

    def visible(self, s, j):
        return j <= s.positions[:, None] + (s.queries == 1)


QUANTISED_WRITE = "int8+scales-tensor+write"


@pytest.mark.parametrize(
    ("kernel", "name", "data"),
    [
        (NoSoftcapInDecode, "softcap", "only-decode"),
        (NoSoftcapInDecode, DECODE_WITH_ALL, "ordinary"),
        (NoSinksInPrefill, "sinks", "only-prompts"),
        (WindowFromTheTile, "window-short", "lengths-at-the-window"),
        (PagesFollowTheFirst, "default", "pages-nearly-in-order"),
        (SlotByBits, "page-7", "ordinary"),
        (EmptyOnesAreNotCounted, "default", "empty-sequences"),
        (EmptySplitCounts, "decode-long", "short-beside-long"),
        (FirstHeadsScale, "int8+scales-head", "ordinary"),
        (WritesPadding, "write", "ordinary"),
        (WritesPastThePage, "write", "last-page-one"),
        (Truncates, QUANTISED_WRITE, "ordinary"),
        (Wraps, QUANTISED_WRITE, "saturating"),
        (LoadsWholePages, "default", "nan-padding"),
    ],
    ids=lambda value: getattr(value, "__name__", value[-24:] if isinstance(value, str) else None),
)
def test_a_fault_fails_where_the_correct_kernel_passes(kernel, name, data):
    assert result(Kernel, name, data).outcome == "passed"
    assert {"values", "not-finite"} >= set(result(kernel, name, data).kinds) != set()


def test_a_large_group_that_is_no_whole_number_of_tiles():
    name = next(case.name for case in base().suite.plan.cases if case.has("mqa-large"))
    assert result(GroupOfWholeTiles, name).kinds == ["values"]
    assert result(GroupOfWholeTiles, "mqa").outcome == "passed"


def test_a_sample_of_the_rows_holds_some_of_every_sequence():
    checker = base()
    case = next(case for case in checker.suite.plan.cases if case.has("ragged-long"))
    (call,) = checker.workload(case).calls
    call = replace(call, sample={"Q": np.array([5])})
    bound = checker.suite.operator.oracle(call, checker.precision(case))["output"].bound
    starts = call.arrays["query_starts"]
    judged = set(np.flatnonzero(np.isfinite(bound).all((1, 2))))
    assert judged == {5, *starts[:-1], *(starts[1:] - 1)}


def test_a_write_may_take_either_side_of_a_tie_and_keep_int8_symmetric():
    class AwayFromZero(Kernel):
        def quantize(self, new, scales):
            quotient = new / scales * (1 + 2**-11)
            return np.trunc(quotient + np.sign(quotient) / 2).clip(-127, 127)

    assert result(AwayFromZero, QUANTISED_WRITE, "saturating").outcome == "passed"


def test_a_generation_feeds_each_step_the_last_ones_cache():
    given, returned = [], []

    class Recorded(Kernel):
        def returned_pages(self):
            given.append((self.old_pages[0], self.counts, self.lengths))
            returned.append(self.key_pages)
            return super().returned_pages()

    class SkipsANewPage(Kernel):
        def store(self, pool, slots, data):
            kept = (slots % self.page_size > 0) | (not self.decode)
            super().store(pool, slots[kept], data[kept])

    assert result(Recorded, "gqa+write+generation", None).outcome == "passed"
    pages, counts, lengths = zip(*given, strict=True)
    assert len(pages) == 20 and all(a is b for a, b in zip(pages[1:], returned, strict=False))
    assert (np.cumsum(counts, axis=0) == lengths).all() and counts[1].max() > 1 == counts[-1].max()
    failed = result(SkipsANewPage, "gqa+write+generation", None, diagnose=True)
    assert any(line.endswith("of the generation") for line in failed.statements)


def test_a_failure_shows_the_layout_and_the_slots_that_were_read():
    failed = result(SeesOneMore, "default", diagnose=True)
    text = failure.text(failed, "CPU")
    assert "layout: 7 sequences, 73 pages of 16" in text
    second = next(line for line in failed.statements if line.startswith("  1 ")).split()
    row, wrong, length, page = int(second[1]), int(second[2]), int(second[3]), second[-1]
    assert row == wrong and length % 16
    assert failed.keys_seen.sentence == (
        f"row {row} stands at position {length - 1} of sequence 1, and should read keys "
        f"0-{length - 1}; it also read slot {length % 16} of page {page}"
    )
    assert "#+." in text and "<svg" in keys_picture.html(failed.keys_seen)


@pytest.mark.parametrize(
    ("kernel", "name", "said"),
    [
        (PagesFollowTheFirst, "default", "when a sequence's pages follow its first one"),
        (FirstHeadsScale, "int8+scales-head", "when every head gets the first one's scale"),
        (WritesPadding, "write", "slot 0 of page 0 held key"),
        (WritesPadding, "write", "and now holds padding row 43"),
        (WritesPastThePage, "write", "which was not written"),
        (Truncates, QUANTISED_WRITE, "which holds other values"),
    ],
    ids=["table", "scale", "stray", "source", "missed", "rounding"],
)
def test_a_failure_names_its_cause(kernel, name, said):
    assert said in failure.text(result(kernel, name, diagnose=True), "CPU")


def test_no_slots_are_drawn_for_a_fault_that_reads_the_right_ones():
    class RotatesFeatures(Kernel):
        def values(self, s, j):
            return np.roll(super().values(s, j), 1, axis=-1)

    failed = result(RotatesFeatures, "default", diagnose=True)
    assert failed.kinds == ["values"] and failed.keys_seen is None


@pytest.mark.parametrize(("loose", "kinds"), [([], ["not-finite"]), (["finite-padding"], [])])
def test_unused_slots_hold_nan_unless_the_kernel_needs_them_finite(checked, loose, kinds):
    function = as_function(LoadsWholePages)
    declared = paged_attention_impl(lambda *x: function(*x), framework="numpy", loose=loose)
    found = checked(declared, "paged", level="smoke")["default"]
    assert found.kinds == kinds and ("finite-padding" in (found.hint or "")) == bool(kinds)


def test_slots_before_the_window_hold_nan_only_under_the_strict_reading(checked):
    def nans(strict):
        declared = paged_attention_impl(lambda *x, **_: 0, framework="numpy", strict=strict)
        run = checked(declared, "paged")
        inputs = run.suite.space.on_each_input(run.cases["window-short"])
        (case,) = (case for case in inputs if case.input == "nan-padding")
        return np.isnan(run.checker.workload(case).arrays["value_pages"]).sum()

    assert 0 < nans([]) < nans(["nan-padding"])
