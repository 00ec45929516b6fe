"""Which axes the audit finds, and whether the replacements that it prints work."""

import pytest

HEAD = """
import enum, functools, itertools, math, pytest
from unittest import mock
from absl.testing import parameterized
from pytest_attn_conformance import grouped
mark = pytest.mark.parametrize
"""


def axes(record):
    return {"+".join(axis["parameters"]): axis["size"] for axis in record["axes"]}


def test_marks_fixtures_and_links(pytester, audit):
    pytester.makepyfile(f"""{HEAD}
@pytest.fixture(params=["cpu", "gpu"])
def device(): pass

@mark("heads,kv_heads", [(4, 4), (4, 2), (8, 2)])
@mark("flag", [0, False, 0.0])
def test_product(device, heads, kv_heads, flag): raise AssertionError

@mark("a,b,c", list(itertools.product([1, 2], [[1], [2]], "xyz")))
def test_hidden(a, b, c): pass

@mark("a,b,c,d", [r for r in itertools.product(range(3), repeat=4) if r[0] or r[1] + r[2] + r[3]])
def test_filtered(a, b, c, d): pass

@mark("text,size", [("a", 1), ("b", 1), ("cc", 2), ("cc", 2)])
def test_table(text, size): pass

@grouped(a=[1, 2, 3], b=[1, 2], c=[1, 2])
def test_grouped(a, b, c): pass

def test_plain(): pass
""")
    audited = audit()
    assert audited.run.ret == 0
    found = [
        (r["name"].partition("::")[2], r["count"], r["shape"], r["pairs"], r["next_option"])
        for r in audited.result["functions"]
    ]
    assert found == [
        ("test_filtered", 80, "partial", 9, 80),
        ("test_product", 18, "product", 9, 18),
        ("test_hidden", 12, "product", 6, 12),
        ("test_grouped", 6, "grouped", 6, 3),
        ("test_table", 4, "list", 3, 4),
    ]
    assert axes(audited.function("product")) == {"device": 2, "heads+kv_heads": 3, "flag": 3}
    assert axes(audited.function("table")) == {"text+size": 3}
    assert audited.function("table")["repeats"] == 1
    audited.run.stdout.fnmatch_lines(["121 tests in 6 functions. Grouping 2 * would leave 106."])


def test_absl(pytester, audit):
    pytester.makepyfile(f"""{HEAD}
def nameless(test):
    return lambda self, **arguments: test(self, **arguments)

class Hostile:
    def __eq__(self, other): raise RuntimeError
    def __repr__(self): return "hostile"

class Test(parameterized.TestCase):
    @parameterized.product([dict(q=1, k=1), dict(q=2, k=1), dict(q=2, k=2)], a=[1, 2], b="x y".split())
    def test_product(self, q, k, a, b): pass

    @parameterized.parameters(itertools.product([1, 2], [Hostile(), Hostile()]))
    def test_product1_positional(self, size, thing): pass

    @parameterized.named_parameters(("one", 1), dict(testcase_name="two", n=2, extra=True))
    def test_named(self, n, extra=False): pass

    @parameterized.product(a=list(range(12)))
    @nameless
    def test_nameless(self, a): pass

    @parameterized.parameters([(1, 2), iter([3, 4])])
    def test_iterator(self, a=0, b=0): pass

    @grouped(a=[1, 2], b=[1, 2], c=[1, 2])
    def test_grouped(self, a, b, c): pass

@mock.patch.dict({{}})
@parameterized.parameters("x", "y")
class Whole(parameterized.TestCase):
    def test_class(self, letter): pass
""")  # noqa: E501
    audited = audit()
    assert {r["name"].rpartition("::")[2]: axes(r) for r in audited.result["functions"]} == {
        "test_product": {"q+k": 3, "a": 2, "b": 2},
        "test_product1_positional": {"size": 2, "thing": 2},
        "test_named": {"n+extra": 2},
        "test_nameless": {"a": 12},
        "test_iterator": {},
        "test_grouped": {"a": 2, "b": 2, "c": 2},
        "test_class": {"letter": 2},
    }
    assert audited.function("test_iterator")["count"] == 2
    audited.run.stdout.fnmatch_lines(["*unknown*test_iterator", "*its axes cannot be read"])


def test_items_of_other_kinds(pytester, audit):
    pytester.makeconftest("""
        import pytest

        class Case(pytest.Item):
            def runtest(self): pass

        class Table(pytest.File):
            def collect(self):
                for n in range(3):
                    yield Case.from_parent(self, name=f"row[{n}]")
                for group, dtype in [("core", "f32"), ("masks", "f16")]:
                    nodeid = f"attn-conformance/attention[x]::{group}[{dtype}]"
                    case = Case.from_parent(self, name=group, nodeid=nodeid)
                    case.attn_axes = {"dtype": dtype, "mask": group}
                    yield case

        def pytest_collect_file(parent, file_path):
            if file_path.suffix == ".table":
                return Table.from_parent(parent, path=file_path)
    """)
    pytester.makefile(".table", cases="")
    assert [(r["name"], r["count"], r["shape"]) for r in audit().result["functions"]] == [
        ("cases.table::row", 3, "unreadable"),
        ("attn-conformance/attention[x]", 2, "grouped"),
    ]


@pytest.mark.parametrize(
    ("decorators", "in_class"),
    [
        (
            "@pytest.mark.parametrize('a, b', [(1, 2), (3, math.pi)])\n"
            "@pytest.mark.parametrize(argnames='c', argvalues=[lambda: 0, lambda: 1])\n"
            "@pytest.mark.parametrize('strength', range(3))",
            False,
        ),
        ("@pytest.mark.parametrize('a,b', itertools.product([math.sin, abs], Color))", False),
        ("@parameterized.product([dict(a=1), dict(a=2)], b=[1, 2], c=[lambda: 0, 1, 2])", True),
        ("@parameterized.parameters(itertools.product([(1,), {1: math.inf}], 'xy', Color))", True),
    ],
    ids=["stacked", "fixture", "absl", "positional"],
)
def test_the_printed_replacement_runs_the_promised_cases(pytester, audit, decorators, in_class):
    names = "a, b, c, strength" if "strength" in decorators else "a, b, c"

    def write(decorators):
        test = f"{decorators}\ndef test_it({'self, ' * in_class}{names}): assert c != 'raw'"
        if in_class:
            test = "class Test(parameterized.TestCase):\n  " + test.replace("\n", "\n  ")
        fixture = "@pytest.fixture(params=['raw', 'r'])\ndef c(request): return request.param * 2"
        pytester.makepyfile(f"{HEAD}Color = enum.Enum('Color', 'R G B')\n{fixture}\n{test}")

    write(decorators)
    audited = audit()
    record = audited.function("test_it")
    assert (record["count"], record["pairs"], record["note"]) == (12, 6, None)
    assert record["replacement"] in audited.run.outlines
    write(record["replacement"])
    pytester.runpytest().assert_outcomes(passed=6)


def test_what_a_replacement_cannot_do_is_noted(pytester, audit):
    pytester.makepyfile(f"""{HEAD}
def pytest_generate_tests(metafunc):
    metafunc.parametrize("a", [1, 2])

@pytest.mark.parametrize("b", [lambda: 0, lambda: 1])
class TestIt:
    @pytest.mark.parametrize("c", [1, 2])
    def test_it(self, a, b, c): pass
""")
    assert audit().function("test_it")["note"] == (
        "fill in the values of b; stop pytest_generate_tests from setting a; "
        "remove the parametrize marks that are set elsewhere, as on its class"
    )


def test_it_runs_nothing_under_xdist_and_imports_no_jax(pytester):
    pytester.makeini("[pytest]\naddopts = -n 2")
    pytester.makeconftest("""
        import sys
        def pytest_unconfigure():
            print("loaded:", sorted({"jax", "numpy"} & set(sys.modules)))
    """)
    pytester.makepyfile("def test_fails(): assert False")
    run = pytester.runpytest_subprocess("--attn-audit", "-p", "no:randomly")
    assert run.ret == 0
    run.stdout.fnmatch_lines(["1 test in 1 function.", "loaded: [[]]"])
