from pytest_attn_conformance.planning.constraints import Constraint
from pytest_attn_conformance.planning.verify import Coverage, coverage

ORTHOGONAL = [(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)]
EQUAL = [Constraint((0, 1), lambda a, b: a == b), Constraint((1, 2), lambda b, c: b == c)]


def test_an_orthogonal_array_covers_pairs_but_not_triples():
    assert coverage([2, 2, 2], 2, ORTHOGONAL) == Coverage(12, 12, (), ())
    assert len(coverage([2, 2, 2], 3, ORTHOGONAL).missing) == 4


def test_a_dropped_row_shows_as_its_pairs():
    missing = coverage([2, 2, 2], 2, ORTHOGONAL[:-1]).missing
    assert missing == (((0, 1), (1, 1)), ((0, 1), (2, 0)), ((1, 1), (2, 0)))


def test_pairs_that_constraints_only_imply_to_be_impossible_are_not_required():
    assert coverage([2, 2, 2], 2, [(0, 0, 0), (1, 1, 1)], EQUAL) == Coverage(6, 6, (), ())


def test_invalid_rows_are_named_and_cover_nothing():
    bad = ((1, 1, 0), (2, 2, 2), (0, 0))
    checked = coverage([2, 2, 2], 2, bad, EQUAL)
    assert (checked.required, checked.covered, checked.invalid) == (6, 0, bad)


def test_a_contradiction_elsewhere_leaves_nothing_to_cover():
    assert coverage([2, 2, 2], 2, [], [Constraint((2,), lambda c: False)]).required == 0
