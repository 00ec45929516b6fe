"""Finding the sizes at which plain Python takes another path."""

import sys
from functools import cache

import pytest

from pytest_attn_conformance.core.thresholds import Line
from pytest_attn_conformance.frameworks import branches

pytestmark = (
    pytest.mark.jax_version
)  # Python 3.12, which the newer jax needs, records in its own way.


def searched(function, sizes=range(1, 70_000), claimed=lambda size: True):
    line = Line(
        sizes, lambda n, fresh: branches.record(lambda: function(n), lambda _: False), claimed
    )
    line.visit(line.ladder)
    return line, [(threshold.below, threshold.above) for threshold in line.thresholds()]


def three_paths(n):
    if n > 3000:
        return "split"
    return "small" if n <= 8 else "usual"


def raises_when_large(n):
    return range(9000)[n]


def falls_back_when_large(n):
    try:
        return raises_when_large(n)
    except IndexError:
        return None


@pytest.mark.parametrize(
    ("function", "thresholds"),
    [
        (three_paths, [(8, 9), (3000, 3001)]),
        (lambda n: 1 if 100 < n < 600 else 2, [(100, 101), (599, 600)]),
        (lambda n: 1 if n % 128 else 2, [(127, 128)]),
        (raises_when_large, [(8999, 9000)]),
        (falls_back_when_large, [(8999, 9000)]),
        (lambda n: [block * 2 for block in range(0, n + 1, 4096)], []),
        (lambda n: n + 1, []),
    ],
    ids=["branches", "band", "remainder", "exception", "fallback", "loop", "none"],
)
def test_each_threshold_is_found_exactly(function, thresholds):
    assert searched(function)[1] == thresholds


def test_only_the_declared_sizes_are_tried():
    tried = []
    _, found = searched(lambda n: tried.append(n) or three_paths(n), range(128, 70_000, 128))
    assert found == [(2944, 3072)] and not any(n % 128 for n in tried)
    assert searched(three_paths, claimed=lambda n: n < 1000)[1] == [(8, 9)]


def test_a_threshold_in_a_cached_helper():
    assert searched(cache(three_paths))[1] == [(8, 9), (3000, 3001)]


def test_a_set_up_that_runs_once_is_no_threshold():
    table = []

    def lazy(n):
        if not table:
            table.append(n)

    assert searched(lazy)[1] == []


def test_a_trace_that_takes_too_long_ends_the_search_there(monkeypatch):
    monkeypatch.setattr(branches, "MOST_CALLS", 500)
    line, found = searched(lambda n: [three_paths(n) for _ in range(n)])
    assert (line.too_long, found) == (512, [(8, 9)])


def test_another_tracer_is_put_back():
    def theirs(*_):
        return None

    before = sys.gettrace()
    sys.settrace(theirs)
    try:
        searched(three_paths, range(1, 20))
        assert sys.gettrace() is theirs
    finally:
        sys.settrace(before)
