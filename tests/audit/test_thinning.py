"""--attn-thin, and the summary of the pairs that ran."""

import json
import random
from itertools import combinations, product

import pytest

from pytest_attn_conformance.testcount.choice import choose, shuffled

HEAD = """
import json, os, pathlib, pytest

def note(*row):
    with open(pathlib.Path(__file__).with_name("ran.txt"), "a") as file:
        print(json.dumps(row), file=file)
"""
MARKS = """
@pytest.mark.parametrize("backend", {backends})
@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("dtype", "xyz")
def test_it(backend, size, flag, dtype):
    {body}
    note(backend, size, flag, dtype)
"""
ALL = list(product("abc", [1, 2, 3, 4], [False, True], "xyz"))
SKIPS = 'backend == "c" or (backend == "b" and size + flag > 2) or (size, dtype) == (1, "z")'
RUNNABLE = [
    r
    for r in ALL
    if not eval(SKIPS, dict(zip(("backend", "size", "flag", "dtype"), r, strict=True)))
]
SKIPPING = f"if {SKIPS}: pytest.skip()"


def held(rows, strength=2):
    return {part for row in rows for part in combinations(enumerate(row), strength)}


@pytest.fixture
def thin(pytester, monkeypatch):
    """Gives the run, and the rows whose bodies ran to their end."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def run(*flags, body="pass", backends='"abc"', source=MARKS, flag="--attn-thin"):
        pytester.makepyfile(
            test_a=HEAD + source.replace("{body}", body).replace("{backends}", backends)
        )
        (log := pytester.path / "ran.txt").write_text("")
        start = pytester.runpytest_subprocess if "-n2" in flags else pytester.runpytest_inprocess
        result = start("-p", "no:randomly", "--strict-markers", *filter(None, [flag]), *flags)
        return result, [tuple(json.loads(line)) for line in log.read_text().splitlines()]

    return run


@pytest.mark.parametrize("seed", range(5))
def test_the_choice_holds_every_pair_of_any_filtered_product(seed):
    rng = random.Random(seed)
    rows = [r for r in product(*(range(rng.randint(2, 5)) for _ in range(5))) if rng.random() < 0.6]
    order, doubted = shuffled(len(rows), "f", seed), set(range(0, len(rows), 3))
    for strength in (1, 2, 3):
        chosen = choose(rows, strength, order, kept=[3], doubted=doubted)
        assert 3 in chosen and held((rows[i] for i in chosen), strength) == held(rows, strength)
        likely = [row for i, row in enumerate(rows) if i not in doubted]
        assert held((rows[i] for i in chosen - doubted), strength) == held(likely, strength)


def test_pairs_and_triples_with_few_cases(thin):
    result, ran = thin()
    assert held(ran) == held(ALL) and len(ran) <= 15
    result.assert_outcomes(passed=len(ran), deselected=72 - len(ran))
    result.stdout.fnmatch_lines(
        [f"1 thinned function: {len(ran)} of 72 cases ran, and cover 53 of 53 pairs"]
    )
    _, ran = thin("--attn-thin-strength=3")
    assert held(ran, 3) == held(ALL, 3) and len(ran) <= 42
    assert len(thin(flag=None)[1]) == 72


def test_a_fault_in_any_pair_fails_the_thinned_run(thin):
    assert thin(body='assert (size, dtype) != (3, "y")')[0].ret == 1


def test_seeds_work_through_the_product_and_nothing_else_changes_the_choice(thin):
    first = set(thin()[1])
    assert set(thin("-n2")[1]) == first == set(thin("-p", "randomly", "-p", "no:cacheprovider")[1])
    assert set(thin("--attn-seed=1")[1]) != first
    rows = list(product(range(3), range(4), range(2), range(3)))
    assert set().union(*(choose(rows, 2, shuffled(72, "f", s)) for s in range(72))) == set(
        range(72)
    )


def test_the_choice_is_among_the_selected_cases(thin):
    _, ran = thin("-k", "not False")
    assert held(ran) == held(row for row in ALL if row[2]) and len(ran) < 20


def test_what_is_never_thinned(thin):
    assert len(thin(source=MARKS.replace("def test", "@pytest.mark.attn_keep\ndef test"))[1]) == 72
    assert len(thin(source="pytestmark = pytest.mark.attn_keep\n" + MARKS)[1]) == 72
    _, ran = thin(backends='["a", "b", pytest.param("c", marks=pytest.mark.attn_keep)]')
    assert sum(row[0] == "c" for row in ran) == 24 and len(ran) < 40
    assert len(thin("test_a.py::test_it")[1]) == 72
    named = [
        f"test_a.py::test_it[{d}-{f}-{s}-a]" for d in "xy" for f in (False, True) for s in "12"
    ]
    assert len(thin(*named)[1]) == 8
    assert len(thin(backends='["a", pytest.param("a", id="again"), "b"]')[1]) == 72
    table = '@pytest.mark.parametrize("a,b,c", [(n, n % 2, n % 3) for n in range(9)])\n'
    result, ran = thin(source=table + "def test_it(a, b, c): note(a)")
    assert len(ran) == 9 and "no function that ran could be thinned" in result.stdout.str()


def test_a_case_that_failed_runs_again_with_last_failed(thin):
    body = 'assert (backend, size, flag, dtype) != ("b", 3, True, "y")'
    assert thin(body=body, flag=None)[0].ret == 1
    assert [thin("--lf", f"--attn-seed={n}", body=body)[0].ret for n in (1, 2)] == [1, 1]


def test_other_cases_take_the_place_of_those_that_skip_in_their_body(thin):
    fixture = """
@pytest.fixture(scope="module", autouse=True)
def costly():
    print("SET-UP")
"""
    result, ran = thin("-s", body=SKIPPING, source=fixture + MARKS)
    assert held(ran) == held(RUNNABLE) and len(set(ran)) == len(ran) < len(RUNNABLE) * 0.7
    assert result.ret == 0 and sum(result.parseoutcomes().values()) == 72
    assert result.stdout.str().count("SET-UP") <= 2
    result.stdout.fnmatch_lines(
        [f"  test_a.py::test_it: * cover {len(held(RUNNABLE))} of 53 pairs"]
    )


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_subtest_that_passes_does_not_hide_a_skip(thin):
    source = MARKS.replace("dtype):", "dtype, subtests):")
    result, ran = thin(source=source, body=f"with subtests.test(): pass\n    {SKIPPING}")
    assert held(ran) == held(RUNNABLE)
    result.stdout.fnmatch_lines([f"1 thinned function: * cover {len(held(ran))} of 53 pairs"])


def test_stepwise_starts_again_with_the_case_that_failed(thin):
    body = f"assert (backend, size, flag, dtype) != {thin('--sw', '--attn-seed=7')[1][3]}"
    for passed in (3, 0):
        thin("--sw", "--attn-seed=7", body=body)[0].assert_outcomes(passed=passed, failed=1)


def test_a_case_that_a_mark_skips_covers_nothing(thin):
    backends = '["a", "b", pytest.param("c", marks=pytest.mark.skipif(True, reason="no"))]'
    result, ran = thin("-n2", backends=backends)
    assert held(ran) == held(row for row in ALL if row[0] != "c")
    assert 0 < result.parseoutcomes()["skipped"] < 8


def test_workers_learn_of_skips_from_a_junit_file_or_from_the_cache(thin):
    result, ran = thin("-n2", body=SKIPPING)
    assert held(ran) < held(RUNNABLE)
    result.stdout.fnmatch_lines([f"1 thinned function: * cover {len(held(ran))} of 53 pairs"])
    thin("--junitxml=all.xml", "--junit-prefix=p", body=SKIPPING, flag=None)
    _, ran = thin("-n2", "--cache-clear", "--attn-thin-junit=all.xml", body=SKIPPING)
    assert held(ran) == held(RUNNABLE)
    thin("--attn-thin-strength=3", body=SKIPPING)
    assert held(thin("-n2", body=SKIPPING)[1]) == held(RUNNABLE)
    assert held(thin("-n2")[1]) == held(ALL)  # What skipped once is tried again.


def test_absl_products_and_fixtures_are_thinned(thin):
    source = """
from absl.testing import parameterized

class Test(parameterized.TestCase):
    @parameterized.product(
        backend=list("abc"), size=[1, 2, 3, 4], flag=[False, True], dtype=list("xyz")
    )
    def test_it(self, backend, size, flag, dtype):
        {body}
        note(backend, size, flag, dtype)
"""
    assert held(thin(source=source, body=f"if {SKIPS}: self.skipTest('no')")[1]) == held(RUNNABLE)
    fixture = (
        '@pytest.fixture(params="abc", scope="module")\ndef backend(request): return request.param'
    )
    _, ran = thin(source=fixture + "\n" + MARKS.split("\n", 2)[2], body=SKIPPING)
    assert held(ran) == held(RUNNABLE) and len(ran) < len(RUNNABLE)


@pytest.mark.parametrize("flags", [(), ("-n2",)])
def test_a_grouped_function_says_which_pairs_ran(thin, flags):
    source = """
from pytest_attn_conformance import grouped

@grouped(backend=["a", "b", "c"], size=[1, 2, 3], flag=[False, True])
def test_it(backend, size, flag):
    if backend != "a": pytest.skip()
    note(backend, size, flag)
"""
    result, ran = thin(*flags, source=source, flag=None)
    result.stdout.fnmatch_lines(
        [f"1 grouped function: 3 of 9 cases ran, and cover {len(held(ran))} of 21 pairs"]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--attn-thin-strength=3"], "--attn-thin-strength needs --attn-thin"),
        (["--attn-thin", "--attn-thin-strength=0"], "*takes a positive whole number, not '0'"),
        (["--attn-thin", "--attn-thin-junit=none.xml"], "cannot read *none.xml*"),
    ],
)
def test_bad_options(thin, flags, message):
    thin(*flags, flag=None)[0].stderr.fnmatch_lines([f"ERROR: {message}"])


def test_it_needs_neither_jax_nor_numpy(pytester):
    blocked = "raise ImportError"
    pytester.makepyfile(
        jax=blocked, numpy=blocked, test_a=HEAD + MARKS.format(backends='"ab"', body="")
    )
    result = pytester.runpytest_subprocess("--attn-thin", "-o", "attn_seed=3")
    assert result.ret == 0 and "had no effect" not in result.stdout.str()
    assert pytester.runpytest_subprocess("--attn-audit", "--attn-report=a.html").ret == 0
    pytester.makepyfile(numpy="raise ModuleNotFoundError(name='numpy')")
    pytester.runpytest_subprocess("--attn-impl=xla").stderr.fnmatch_lines(["*a suite needs numpy*"])
