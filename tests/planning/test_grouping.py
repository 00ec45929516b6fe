import sys
import unittest
import unittest.mock
from itertools import combinations, product

import pytest
from absl.testing import parameterized

from pytest_attn_conformance import grouped
from pytest_attn_conformance.errors import SetupError
from pytest_attn_conformance.testcount.grouping.labels import distinct, label

AXES = {"dtype": ["f32", "bf16", "f16"], "bias": [False, True], "groups": [1, 2, 4], "vmap": [0, 1]}
FULL = [dict(zip(AXES, values, strict=True)) for values in product(*AXES.values())]


def cases(*args, **kwargs):
    """The planned arguments, by id."""

    @grouped(*args, **kwargs)
    def test(**arguments):
        pass

    names, rows = test.pytestmark[0].args
    return {row.id: dict(zip(names, row.values, strict=True)) for row in rows}


def tuples(rows, strength=2):
    return {cells for row in rows for cells in combinations(sorted(row.items()), strength)}


@pytest.mark.parametrize(("strength", "count"), [(1, 3), (2, 9), (3, 18), (9, 36)])
def test_strength(strength, count):
    rows = cases(strength=strength, **AXES).values()
    assert len(rows) == count
    assert tuples(rows, min(strength, 4)) == tuples(FULL, min(strength, 4))


def test_the_order_of_axes_does_not_change_the_cases():
    backwards = cases(**dict(reversed(AXES.items())))
    assert tuples(backwards.values(), 4) == tuples(cases(**AXES).values(), 4)


def test_constraints_remove_only_what_they_forbid():
    rows = cases(
        **AXES, gpu=[True], constraints=lambda dtype, bias, gpu: dtype != "f16" or not bias
    )
    valid = [{**row, "gpu": True} for row in FULL if row["dtype"] != "f16" or not row["bias"]]
    assert tuples(rows.values()) == tuples(valid)


def test_a_value_that_the_constraints_rule_out_altogether_is_named():
    with pytest.warns(UserWarning, match="no case with dtype=f16$"):
        cases(**AXES, constraints=lambda dtype, groups: dtype != "f16" or groups == "2")


def test_included_cases_come_first_and_are_completed_validly():
    rules = [lambda dtype, groups: dtype != "f16" or groups > 1]
    rows = list(cases(**AXES, constraints=rules, include=[FULL[7], {"dtype": "f16"}]).values())
    assert rows[:2] == [FULL[7], {"dtype": "f16", "bias": False, "groups": 2, "vmap": 0}]


def test_linked_parameters_in_both_spellings():
    as_pytest = cases({"q,k": [(4, 2), (8, 1)], "strength": [0.5]})
    assert as_pytest == cases([{"q": 4, "k": 2}, {"q": 8, "k": 1}], {"strength": [0.5]})
    assert list(as_pytest) == ["q=4-k=2", "q=8-k=1"]


def test_ids_are_readable_and_distinct():
    values = [float, object(), object(), pytest.param(1, id="one"), (2, None)]
    assert list(cases(x=values)) == ["x=float", "x=object", "x=object#2", "one", "x=(2,None)"]
    assert list(cases([{"testcase_name": "small", "n": 1}])) == ["small"]
    assert distinct(["a", "a", "a#2"]) == ["a", "a#2", "a#2#2"]


def test_labels_hold_nothing_of_the_machine(tmp_path):
    values = [tmp_path / "a.npy", str(tmp_path / "a.npy"), {"b", "a"}, repr(object()), "a/b", ""]
    expected = ["a.npy", "a.npy", "{a,b}", "<object object>", "a/b", "''"]
    assert [label(value) for value in values] == expected


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "no axes"),
        ((), {"a": []}, "axis 'a' has no values"),
        ((), {"a": "xy"}, "must be a list of values"),
        ((), {"a": {1, 2}}, "is a set"),
        (({"a,b": [(1, 2), (3,)]},), {}, "takes 2 values at a time"),
        (([1, 2],), {}, "list of dicts"),
        (([{"a": 1}, {"b": 1}],), {}, "same keys"),
        (([{"a": 1}],), {"a": [1]}, "more than one axis"),
        ((), {"strength": [1, 2]}, "For a parameter of that name"),
        ((), {**AXES, "constraints": lambda dtyp: True}, "Did you mean 'dtype'"),
        ((), {**AXES, "constraints": [lambda bias: bias, lambda bias: not bias]}, "cannot be met"),
        ((), {**AXES, "constraints": ["bias"]}, "must be a function"),
        ((), {**AXES, "include": [{"groups": 3}]}, "not on its axis"),
        ((), {**AXES, "include": [{"vmap": 0}], "constraints": lambda vmap: vmap}, "rule out the"),
        ((), {"a": range(200), "b": range(200)}, "too large to plan"),
    ],
)
def test_bad_arguments_are_named(args, kwargs, message):
    with pytest.raises(SetupError, match=f"^grouped: .*{message}"):
        grouped(*args, **kwargs)


@pytest.mark.parametrize("base", [unittest.TestCase, parameterized.TestCase])
def test_a_test_case_gets_one_method_for_each_case(base):
    class Sample(base):
        @grouped(scale=[-1.5, 1.5], causal=[False, True])
        def test_it(self, scale, causal):
            assert scale > 0 or causal

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Sample).run(result)
    assert (result.testsRun, result.errors) == (4, [])
    assert [case.id().rpartition(".")[2] for case, _ in result.failures] == [
        "test_it_scale_m1_5_causal_False"
    ]


def test_a_decorator_that_hides_it_from_a_test_case_is_explained():
    class Sample(unittest.TestCase):
        @unittest.mock.patch.dict({})
        @grouped(a=[1, 2])
        def test_it(self, a):
            pass

    with pytest.raises(SetupError, match="above the other decorators"):
        Sample("test_it").test_it()


def test_in_a_mixin_of_a_test_case_it_does_not_run_once_with_the_defaults():
    class Mixin:
        @grouped(a=[1, 2])
        def test_it(self, a=1):
            assert a == 1

    class Sample(Mixin, unittest.TestCase):
        pass

    with pytest.raises(SetupError, match="not in a plain mixin"):
        Sample("test_it").test_it()


def test_misplaced_decorators_are_refused():
    def method(self, a):
        pass

    decorate = grouped(a=[1, 2])
    with pytest.raises(SetupError, match="not the class"):
        decorate(unittest.TestCase)
    with pytest.raises(SetupError, match="takes one @grouped"):
        decorate(decorate(method))
    for members, message in [
        ({"test": grouped(a=[1], indirect=["a"])(method)}, "has no fixtures"),
        ({"test": decorate(method), "test_a_1": method}, "already has test_a_1"),
    ]:
        # Python 3.11 wraps what a class's members raise while it is being made.
        with pytest.raises((SetupError, RuntimeError)) as raised:
            type("Sample", (unittest.TestCase,), members)
        assert message in str(raised.value.__cause__ or raised.value)


def test_a_coroutine_is_awaited():
    class Sample(unittest.IsolatedAsyncioTestCase):
        @grouped(a=[1, 2])
        async def test_it(self, a):
            assert a == 1

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Sample).run(result)
    assert (result.testsRun, len(result.failures)) == (2, 1)


def test_marks_fixtures_and_classes_under_pytest(pytester):
    pytester.makepyfile("""
        import unittest, pytest
        from pytest_attn_conformance import grouped

        @pytest.fixture
        def doubled(request):
            return 2 * request.param

        @grouped(doubled=[1, pytest.param(2, marks=pytest.mark.xfail)], indirect=["doubled"])
        def test_function(doubled, tmp_path):
            assert doubled == 2

        class TestPlain:
            @pytest.mark.parametrize("b", [1, 2])
            @grouped(a=[1, 2])
            def test_method(self, a, b, tmp_path):
                assert a + b < 4

        class Case(unittest.TestCase):
            @pytest.mark.xfail(strict=True)
            @grouped(a=[1, pytest.param(2, marks=pytest.mark.skip)])
            def test_method(self, a):
                assert a == 0
    """)
    pytester.runpytest().assert_outcomes(passed=4, failed=1, xfailed=2, skipped=1)


def test_ids_do_not_depend_on_the_hash_seed_and_need_no_numpy(pytester, monkeypatch):
    script = pytester.makepyfile(f"""
        import sys
        from pytest_attn_conformance import grouped
        @grouped(**{AXES}, tags=[{{"x", "y", "z"}}, object()], constraints=lambda bias, vmap: bias or vmap)
        def test(): pass
        print([row.id for row in test.pytestmark[0].args[1]])
        assert "numpy" not in sys.modules
    """)  # noqa: E501
    outputs = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        result = pytester.run(sys.executable, script)
        assert result.ret == 0
        outputs.append(result.outlines)
    assert outputs[0] == outputs[1]
