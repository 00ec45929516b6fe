"""What --attn-thin must run: every row that someone wrote out, and every strict xfail."""

import json
from collections import defaultdict
from itertools import product

import pytest

HEAD = """
import itertools, unittest, pytest
from absl.testing import parameterized
mark, xfail = pytest.mark.parametrize, pytest.mark.xfail
"""
TEN = [tuple(bool(n >> bit & 1) for bit in range(5)) for n in (0, 3, 5, 9, 14, 17, 22, 26, 28, 31)]
TRUTH_TABLE = list(product([False, True], repeat=3))
ABC = "@mark('a', [1, 2, 3])\n@mark('b', [1, 2, 3])\n@mark('c', {})\n"
PRODUCT = "@parameterized.product(a=[1, 2, 3], b=[1, 2, 3], c=[1, 2, 3])"


def method(name, *decorators, arguments="*row, **named"):
    lines = [*decorators, f"def test_{name}(self, {arguments}): pass"]
    return f"class Test_{name}(parameterized.TestCase):\n  " + "\n  ".join(lines) + "\n"


@pytest.fixture
def compare(pytester, audit):
    """Gives the ids of each function's chosen cases, and the audit of the same source."""

    def run(source, *flags):
        pytester.makepyfile(test_a=HEAD + source)
        flags = ("-p", "no:randomly", *flags)
        recorded = pytester.inline_run("--attn-thin", "--collect-only", *flags)
        assert recorded.ret == 0
        chosen = defaultdict(list)
        for item in recorded.getcall("pytest_collection_finish").session.items:
            chosen[item.name.split("[")[0].split("_")[1].rstrip("0123456789")].append(item.name)
        return chosen, audit(*flags)

    return run


@pytest.mark.parametrize("rows", [TEN, TRUTH_TABLE], ids=["ten rows", "a truth table"])
def test_rows_that_were_written_out_run_whole(pytester, compare, rows):
    names = ", ".join("abcde"[: len(rows[0])])
    params = ", ".join(f"pytest.param(*{row}, id='bug{n}')" for n, row in enumerate(rows))
    dicts = [dict(zip("abcde", row, strict=False)) for row in rows]
    named = [(f"bug{n}", *row) for n, row in enumerate(rows)]
    (pytester.path / "rows.json").write_text(json.dumps(rows))
    chosen, audited = compare(f"""
import json
ROWS = {rows}
def pytest_generate_tests(metafunc):
    if metafunc.function.__name__ == "test_hook": metafunc.parametrize("{names}", ROWS)
def test_hook({names}): pass
@mark("{names}", [{params}])
def test_named({names}): pass
@mark("{names}", {rows})
def test_unnamed({names}): pass
@mark("{names}", [tuple(row) for row in ROWS])
def test_table({names}): pass
@mark("{names}", json.loads(__import__("pathlib").Path("rows.json").read_text()))
def test_loaded({names}): pass
{method("absl", f"@parameterized.parameters(*{rows})")}
{method("abslnamed", f"@parameterized.named_parameters({named})")}
{method("beside", f"@parameterized.product({dicts}, x=[1], y=[1], z=[1], w=[1])")}
""")
    assert list(map(len, chosen.values())) == [len(rows)] * 8
    assert {(r["shape"], r["note"]) for r in audited.result["functions"]} == {("list", None)}
    assert audited.result["tests_if_thinned"] == audited.result["tests"]


def test_a_product_with_a_list_keeps_every_row_of_the_list(compare):
    rows = list(product([0, 1], repeat=4))
    dicts = [dict(zip("abcd", row, strict=True)) for row in rows]
    chosen, audited = compare(f"""
@mark("x", "pq")
@mark("y", "pq")
@mark("a,b,c,d", {rows})
def test_marks(a, b, c, d, x, y): pass
@mark("a,b,c,d,x", [(*row, x) for row in {rows} for x in "pq"])
def test_loops(a, b, c, d, x): pass
{method("absl", f"@parameterized.product({dicts}, x=[1, 2], y=[1, 2])")}
""")
    assert len({name.split("[")[1][:7] for name in chosen["marks"]}) == 16
    assert len({int(name.removeprefix("test_absl")) // 4 for name in chosen["absl"]}) == 16
    assert list(map(len, chosen.values())) == [32, 32, 32]
    assert audited.result["tests_if_thinned"] == 96


def test_computed_products_are_thinned_unless_rows_were_added(compare):
    chosen, audited = compare(f"""
T = [1, 2, 3]
ROWS = list(itertools.product(T, T, T))
MORE = list(itertools.product(T, T, T))
MORE.append((1, 2, 4))
def pytest_generate_tests(metafunc):
    for name in "abc" * (metafunc.function.__name__ == "test_hook"): metafunc.parametrize(name, T)
def test_hook(a, b, c): pass
@mark("a,b,c", ROWS)
def test_name(a, b, c): pass
@mark("a,b,c", [(a, b, c) for a in T for b in T for c in T if a + b + c > 3])
def test_filtered(a, b, c): pass
@mark("a,b,c", itertools.product(*[T] * 3))
class TestMarked:
    def test_marked(self, a, b, c): pass
{method("absl", "@parameterized.named_parameters((str(row), *row) for row in ROWS)")}
{PRODUCT}
{method("class")}
@mark("a,b,c", MORE)
def test_appended(a, b, c): pass
@mark("a,b,c", ROWS + [(1, 2, 4)])
def test_added(a, b, c): pass
""")
    assert [len(chosen.pop(name)) for name in ("appended", "added")] == [28, 28]
    assert len(chosen) == 6 and max(map(len, chosen.values())) < 14
    assert audited.result["tests_if_thinned"] == 6 * 9 + 2 * 28


def test_a_strict_xfail_that_passes_fails_the_thinned_run(pytester):
    marked = "pytest.param(*r, marks=[xfail(strict=True)] * (r == (2, 2, 2)))"
    rows = f"[{marked} for r in itertools.product([1, 2, 3], repeat=3)]"
    pytester.makepyfile(f"{HEAD}@mark('a,b,c', {rows})\ndef test_it(a, b, c): pass")
    outcomes = pytester.runpytest("--attn-thin", "-p", "no:randomly").parseoutcomes()
    assert outcomes["failed"] == 1 and outcomes["deselected"] > 10


@pytest.mark.parametrize("ini", [None, "xfail_strict", "strict_xfail", "strict"])
def test_every_strict_xfail_runs(pytester, compare, ini):
    if ini in ("strict_xfail", "strict") and pytest.version_tuple < (9,):
        pytest.skip("it came with pytest 9")
    pytester.makeini(f"[pytest]\n{ini} = true" if ini else "[pytest]")
    strict, marks = "" if ini else "strict=True", ABC.format([1, 2, 3])
    indented = marks.replace("\n", "\n    ")
    chosen, audited = compare(f"""
{ABC.format(f"[1, 2, pytest.param(3, marks=xfail({strict}))]")}def test_case(a, b, c): pass
@xfail("True", reason="", {strict})
{marks}def test_function(a, b, c): pass
@xfail({strict})
class TestClass:
    {indented}def test_class(self, a, b, c): pass
{marks}def test_body(a, b, c, request): request.applymarker(xfail({strict}))
def expect(request, known=xfail({strict})): request.node.add_marker(known)
{marks}def test_helper(a, b, c, request): expect(request)
@pytest.fixture
def marking(request): expect(request)
{marks}def test_fixture(a, b, c, marking): pass
{method("unittest", PRODUCT, "@unittest.expectedFailure")}
@unittest.expectedFailure
{method("unittestclass", PRODUCT)}
@xfail(strict=False)
{marks}def test_lax(a, b, c): pass
@xfail(False, reason="", strict=True)
{marks}def test_off(a, b, c): pass
""")
    assert sum("[3-" in name for name in chosen.pop("case")) == 9
    assert len(chosen.pop("lax")) < 14 and len(chosen.pop("off")) < 14
    assert list(map(len, chosen.values())) == [27] * 7
    for name in chosen:
        record = audited.function(f"test_{name}")
        assert (record["thinned"], record["note"], record["replacement"]) == (27, None, None)


@pytest.mark.parametrize("mark", ["xfail(strict=True)", "pytest.mark.attn_keep"])
def test_the_audit_promises_no_saving_in_a_module_that_runs_whole(compare, mark):
    chosen, audited = compare(f"pytestmark = {mark}\n{ABC.format([1, 2])}def test_it(a, b, c): 0")
    assert len(chosen["it"]) == audited.result["tests_if_thinned"] == 18


def test_a_hook_that_marks_cases_as_they_start_keeps_them_all(pytester, compare):
    pytester.makeconftest("def pytest_runtest_setup(item): item.add_marker('xfail')")
    assert len(compare(f"{ABC.format([1, 2])}def test_it(a, b, c): 0")[0]["it"]) == 18


def test_attn_keep_holds_on_either_side_of_absls_decorator(compare):
    keep = "@pytest.mark.attn_keep"
    chosen, _ = compare(method("above", keep, PRODUCT) + method("below", PRODUCT, keep))
    assert list(map(len, chosen.values())) == [27, 27]
