import hashlib
import random
from itertools import combinations, product
from math import prod

import pytest

from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.planning.constraints import Constraint
from pytest_attn_conformance.planning.covering import count_valid, cover
from pytest_attn_conformance.planning.verify import coverage

MIXED = [3, 3, 2, 5, 5, 2, 4, 4, 3, 6, 4, 5, 2]


def digest(rows):
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:12]


def complete(levels, strength, rows, constraints=()):
    checked = coverage(levels, strength, rows, constraints)
    return not checked.missing and not checked.invalid


def differ(one, other):
    return Constraint((one, other), lambda a, b: a != b)


# Users' test ids are made from the rows, so a changed digest renames their tests.
@pytest.mark.parametrize(
    ("strength", "count", "pinned"), [(2, 30, "b10fbf33f4df"), (3, 176, "5b7d2dc7794d")]
)
def test_mixed_levels_get_few_rows_and_always_the_same(strength, count, pinned):
    rows = cover(MIXED, strength)
    assert complete(MIXED, strength, rows)
    assert (len(rows), digest(rows)) == (count, pinned)


def test_rows_are_pinned_under_constraints_and_given_rows():
    constraints = [differ(0, 1), differ(1, 3), Constraint((2, 4, 9), lambda a, b, c: a or b <= c)]
    given = [(0, 1) + (0,) * 11, (1, 0, 1, 2) + (1,) * 9]
    rows = cover(MIXED, 2, constraints, given)
    assert complete(MIXED, 2, given + rows, constraints)
    assert digest(rows) == "2af6ba277dcb"


def random_model(seed):
    rng = random.Random(seed)
    levels = [rng.randint(1, 4) for _ in range(rng.randint(1, 5))]
    constraints = []
    for _ in range(rng.randint(0, 4)):
        scope = tuple(rng.sample(range(len(levels)), rng.randint(1, min(3, len(levels)))))
        banned = {v for v in product(*(range(levels[a]) for a in scope)) if rng.random() < 0.3}
        constraints.append(Constraint(scope, lambda *v, banned=banned: v not in banned))
    valid = [
        row
        for row in product(*map(range, levels))
        if all(c.allows(*(row[a] for a in c.scope)) for c in constraints)
    ]
    return levels, constraints, valid, rng.sample(valid, min(len(valid), rng.randint(0, 2)))


def tuples(rows, strength):
    return {cells for row in rows for cells in combinations(enumerate(row), strength)}


@pytest.mark.parametrize("strength", [1, 2, 3])
def test_random_models_agree_with_enumeration(strength):
    for seed in range(150):
        levels, constraints, valid, given = random_model(seed)
        assert count_valid(levels, constraints) == len(valid), seed
        if not valid:
            with pytest.raises(SetupError, match="cannot be met"):
                cover(levels, strength, constraints)
            continue
        rows = cover(levels, strength, constraints, given)
        size = min(strength, len(levels))
        assert set(rows) <= set(valid) - set(given), seed
        assert tuples(given + rows, size) == tuples(valid, size), seed
        assert coverage(levels, strength, given, constraints).required == len(tuples(valid, size))


@pytest.mark.parametrize("levels", [[4, 7, 5], [2, 1, 3, 1, 3], [5], [1, 1], []])
def test_up_to_three_axes_meet_the_lower_bound(levels):
    rows = cover(levels, 2)
    assert complete(levels, 2, rows)
    assert len(rows) == prod(sorted(levels)[-2:])


def test_rows_that_cover_everything_need_no_more():
    assert cover(MIXED, 2, given=cover(MIXED, 2)) == []


def test_a_new_axis_adds_only_the_rows_that_its_new_values_need():
    given = [(*row, 0) for row in cover(MIXED, 2)]
    assert len(cover([*MIXED, 3], 2, given=given)) == 2 * max(MIXED)


def test_counting_does_not_enumerate():
    assert count_valid([5] * 40, [differ(a, a + 1) for a in range(39)]) == 5 * 4**39
    with pytest.raises(SetupError, match="too many to count"):
        count_valid([8] * 9, [differ(*pair) for pair in combinations(range(9), 2)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([2, 2], 0), "at least 1"),
        (([2, 0], 2), "at least one value"),
        (([2] * 101, 2), "101 axes, and the limit is 100"),
        (([10] * 50, 3), "19,600,000 combinations to cover, and the limit is 200,000"),
        (([200, 200, 2], 2), "40,000 cases or more, and the limit is 10,000"),
        (([10] * 6, 2, [Constraint(tuple(range(6)), max)]), "spans 1,000,000 combinations"),
        (([2, 2], 2, [differ(0, 2)]), "distinct axes"),
        (([2, 2, 2], 2, [differ(0, 1), differ(1, 2), differ(0, 2)]), "cannot be met"),
        (([9] * 10, 2, [differ(*pair) for pair in combinations(range(10), 2)]), "too intricate"),
        (([2, 2], 2, [differ(0, 1)], [(1, 1)]), r"given row \(1, 1\) is not valid"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(SetupError, match=message):
        cover(*arguments)
