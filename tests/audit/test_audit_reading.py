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
    audited.run.stdout.fnmatch_lines(["121 tests in 6 functions. --attn-thin would run about 35."])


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
        (
            "@pytest.mark.parametrize('a,b,c', itertools.product([abs, len], 'xy', (1, 2, 3)))",
            False,
        ),
        ("@parameterized.product([dict(a=1), dict(a=2)], b=[1, 2], c=[lambda: 0, 1, 2])", True),
        (
            "@parameterized.parameters(itertools.product([(), {1: 1e999}], 'xy', [Color.R, 1, 2]))",
            True,
        ),
    ],
    ids=["stacked", "one mark", "absl", "positional"],
)
def test_the_printed_replacement_runs_the_promised_cases(pytester, audit, decorators, in_class):
    names = "a, b, c, strength" if "strength" in decorators else "a, b, c"

    def write(decorators):
        test = f"{decorators}\ndef test_it({'self, ' * in_class}{names}): pass"
        if in_class:
            test = "class Test(parameterized.TestCase):\n  " + test.replace("\n", "\n  ")
        pytester.makepyfile(f"{HEAD}Color = enum.Enum('Color', 'R G B')\n{test}")

    write(decorators)
    audited = audit()
    record = audited.function("test_it")
    assert (record["count"], record["pairs"], record["note"]) == (12, 6, None)
    assert record["replacement"] in audited.run.outlines
    write(record["replacement"])
    pytester.runpytest().assert_outcomes(passed=6)


AB = "@mark('a', [1, 2])\n@mark('b', [1, 2])\n"
ROWS = "[pytest.param(*r, {}) for r in itertools.product([1, 2], repeat=3)]"
UNSAFE = {
    "a strict xfail": (
        f"@mark('a,b,c', {ROWS.format('marks=[pytest.mark.xfail(strict=True)] * (r[0] > 1)')})",
        "expected to fail",
    ),
    "another mark": (
        f"@mark('a,b,c', {ROWS.format('marks=pytest.mark.timeout(9)')})",
        "marks or ids",
    ),
    "ids of rows": (f"@mark('a,b,c', {ROWS.format('id=str(r)')})", "marks or ids"),
    "ids=": (AB + "@mark('c', [1, 2], ids=['one', 'two'])", "it has ids="),
    "scope=": (AB + "@mark('c', [1, 2], scope='module')", "it has scope="),
    "a fixture": (
        f"@pytest.fixture(params=[1, 2])\ndef c(): pass\n{AB}",
        "a fixture or a hook sets c",
    ),
    "a hook": (
        f"def pytest_generate_tests(metafunc): metafunc.parametrize('c', [1, 2])\n{AB}",
        "a fixture or a hook sets c",
    ),
    "the module's": (f"pytestmark = mark('c', [1, 2])\n{AB}", "set elsewhere"),
    "a table": ("T = [1, 2]\n@mark('a,b,c', itertools.product(T, T, T))", "would freeze them"),
    "a starred table": (
        "T = [1]\n@mark('a,b,c', itertools.product([*T, 2], 'xy', 'xy'))",
        "freeze",
    ),
    "a string by name": ("T = 'xy'\n" + AB + "@mark('c', T)", "are no list"),
    "no names": (
        "@mark('a,b,c', itertools.product([object(), 1], 'xy', 'xy'))",
        "no names to print",
    ),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_a_replacement_that_would_lose_something_is_not_offered(pytester, audit, name):
    source, reason = UNSAFE[name]
    source = source.strip().replace("@mark", "@pytest.mark.parametrize")
    source = source.replace("= mark(", "= pytest.mark.parametrize(")
    pytester.makepyfile(f"{HEAD}\n{source}\ndef test_it(a, b, c): pass")
    record = audit().function("test_it")
    assert (record["pairs"], record["replacement"]) == (4, None)
    assert record["note"].startswith("use --attn-thin: ") and reason in record["note"]


def test_no_replacement_for_a_body_that_skips_or_for_a_table_in_absl(pytester, audit):
    pytester.makepyfile(f"""{HEAD}
T = [1, 2]
class Test(parameterized.TestCase):
    @parameterized.product(a=T, b=T, c=T)
    def test_skips(self, a, b, c): self.skipTest("no")

    @parameterized.parameters(itertools.product(T, T, T))
    def test_table(self, a, b, c): pass

@pytest.mark.parametrize("a,", [(1,), (2,)])
@pytest.mark.parametrize("b", "xy")
@pytest.mark.parametrize("c", T)
def test_spelled(a, b, c): pass
""")
    audited = audit()
    assert "other pairs" in audited.function("skips")["note"]
    assert "freeze" in audited.function("table")["note"]
    assert audited.function("spelled")["replacement"] == "@grouped(c=T, b=['x', 'y'], a=[1, 2])"


def test_a_replacement_keeps_the_marks_and_ids_of_its_values(pytester, audit):
    values = "[1, pytest.param(2, marks=pytest.mark.timeout(9), id='two')]"
    marks = (AB + f"@mark('c', {values})").replace("@mark", "@pytest.mark.parametrize")
    pytester.makepyfile(f"{HEAD}\n{marks}\ndef test_it(a, b, c): pass")
    line = audit().function("test_it")["replacement"]
    pytester.makepyfile(f"{HEAD}\n{line}\ndef test_it(a, b, c): pass")
    pytester.runpytest("-m", "timeout", "-k", "two").assert_outcomes(passed=2, deselected=2)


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
