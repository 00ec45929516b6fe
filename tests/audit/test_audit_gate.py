import json

import pytest

GATE = "--attn-audit-baseline=counts.json"
UPDATE = (GATE, "--attn-audit-update")
AXES = {"dtype": ["f32", "f16"], "size": [1, 2, 3, 4], "heads": [1, 2, 4]}


def product(name="test_big", **changes):
    axes = {**AXES, **changes}
    marks = "".join(f"@pytest.mark.parametrize({k!r}, {v})\n" for k, v in axes.items())
    return f"import pytest\n{marks}def {name}({', '.join(axes)}): pass\n"


def plain(count):
    return "".join(f"def test_{i}(): pass\n" for i in range(count))


@pytest.fixture
def baseline(pytester, audit):
    pytester.makeini("[pytest]")
    pytester.makepyfile(test_a=product(), test_b=plain(6))
    assert audit(*UPDATE).run.ret == 0
    return pytester.path / "counts.json"


def test_the_format(pytester, audit):
    pytester.makepyfile(test_a=plain(1) + product(size=range(30), heads="[object(), len]"))
    audit(*UPDATE)
    assert (pytester.path / "counts.json").read_text().splitlines() == [
        "{",
        '  "format": "attn-audit-baseline",',
        '  "version": 1,',
        '  "functions": {',
        '    "test_a.py::test_0": {"count": 1},',
        '    "test_a.py::test_big": {"count": 120, "parameters": {',
        '      "dtype": ["f16", "f32"],',
        '      "heads": ["len", "object"],',
        '      "size": 30',
        "    }}",
        "  }",
        "}",
    ]


def test_a_few_new_tests_pass(pytester, audit, baseline):
    before = baseline.read_bytes()
    pytester.makepyfile(test_a=product(size=[1, 2, 3, 4, 5]), test_b=plain(11))
    run = audit(GATE).run
    assert run.ret == 0
    run.stdout.fnmatch_lines(["Gate passed against counts.json: 30 -> 41 tests."])
    assert baseline.read_bytes() == before


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (product(vmap=[False, True]), "*test_big: 24 -> 48 cases, limit 30; new axis vmap: False*"),
        (product(dtype=["f32", "f16", "bf16"]), "*24 -> 36 cases*; new value of dtype: bf16"),
        (product(size=range(30)), "*24 -> 180 cases*; size went from 4 to 30 values"),
        (product() + product("test_new"), "*test_new: 0 -> 24 cases, limit 20; new function with*"),
        (product() + plain(21), "the suite: 30 -> 51 cases, limit 50; +1 in test_a.py::test_0; *"),
        (product("test_renamed", size=range(8)), "*test_renamed: 24 -> 48 cases*values of size*"),
    ],
    ids=["axis", "value", "many values", "function", "suite", "renamed and doubled"],
)
def test_growth_fails_until_it_is_accepted(pytester, audit, baseline, source, line):
    pytester.makepyfile(test_a=source)
    run = audit(GATE).run
    assert run.ret == 1
    run.stdout.fnmatch_lines([f"FAILED {line}"])
    assert audit(*UPDATE).run.ret == 0
    assert audit(GATE).run.ret == 0


def test_budgets_and_the_path_are_ini_options(pytester, audit, baseline):
    pytester.makeini("""
        [pytest]
        attn_audit_baseline = counts.json
        attn_audit_function_growth = 100%
        attn_audit_suite_growth = 24
    """)
    pytester.makepyfile(test_a=product(vmap=[False, True]))
    assert audit().result["gate"]["status"] == "passed"
    assert audit("-o", "attn_audit_suite_growth=23").run.ret == 1
    pytester.runpytest().assert_outcomes(passed=54)


@pytest.mark.parametrize("arguments", [(), ("test_c.py",)], ids=["whole", "partial"])
def test_renamed_and_moved_tests_are_not_growth(pytester, audit, baseline, arguments):
    (pytester.path / "test_a.py").unlink()
    pytester.makepyfile(test_c=product("test_other"))
    gate = audit(GATE, *arguments).result["gate"]
    assert (gate["status"], gate["new"]) == ("passed", 30)
    assert gate["renamed"] == {"test_c.py::test_other": "test_a.py::test_big"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("test_b.py",),
        ("test_a.py::test_big[1-1-f32]", "test_b.py"),
        ("-k", "f32"),
        ("-m", "skip"),
        ("--ignore=test_a.py",),
        ("--deselect=test_a.py",),
    ],
    ids=" ".join,
)
def test_a_partial_collection_drops_nothing(audit, baseline, arguments):
    before = baseline.read_bytes()
    assert audit(*UPDATE, *arguments).result["gate"]["new"] == 30
    assert baseline.read_bytes() == before


def test_a_skipped_module_keeps_its_entries_and_cannot_pay_for_growth(pytester, audit, baseline):
    pytester.makepyfile(test_a="import pytest\npytest.importorskip('absent')", test_b=plain(27))
    gate = audit(GATE).result["gate"]
    assert (gate["status"], gate["new"], gate["kept"]) == ("failed", 51, 1)


def test_only_a_whole_collection_records_shrinkage(pytester, audit, baseline):
    (pytester.path / "test_a.py").unlink()
    pytester.makepyfile(test_b=plain(2))
    assert audit(*UPDATE, "test_b.py").result["gate"]["new"] == 30
    assert audit(*UPDATE, "-k", "test").result["gate"]["new"] == 30
    audit(*UPDATE, ".")
    assert len(json.loads(baseline.read_text())["functions"]) == 2


@pytest.mark.parametrize(
    "arguments", [(GATE,), UPDATE, (*UPDATE, "--continue-on-collection-errors")]
)
def test_a_collection_error_neither_passes_nor_writes(pytester, audit, baseline, arguments):
    before = baseline.read_bytes()
    pytester.makepyfile(test_a="import absent", test_b=plain(7))
    audited = audit(*arguments)
    assert audited.run.ret != 0
    assert audited.result["gate"]["status"] == "incomplete"
    assert baseline.read_bytes() == before


def test_the_working_directory_does_not_matter(pytester, audit, baseline, monkeypatch):
    before = baseline.read_bytes()
    monkeypatch.chdir(pytester.mkdir("below"))
    assert audit("..", "--attn-audit-baseline=../counts.json", "--attn-audit-update").run.ret == 0
    assert baseline.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_saved_on_windows_reads_the_same(audit, baseline, encoding):
    expected = audit(GATE).result
    baseline.write_bytes(baseline.read_text().replace("\n", "\r\n").encode(encoding))
    assert audit(GATE).result == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2*Upgrade"),
        ('"version": 1', '"version": "x"', "its version is 'x'"),
        ('"count": 24', '"count": -1', 'test_big needs a "count"'),
        ('["f16", "f32"]', "null", "must be a list of strings"),
        ("test_1", "test_0", "appears twice"),
        ('  "functions"', '<<<<<<< HEAD\n  "functions"', "line 4: an unresolved merge conflict"),
        ("  }\n}", "", "is damaged: line"),
        ("attn-audit-baseline", "other", "is not a baseline"),
    ],
)
def test_a_bad_baseline_is_explained_and_left_alone(audit, baseline, old, new, message):
    damaged = baseline.read_text().replace(old, new)
    baseline.write_text(damaged)
    run = audit(*UPDATE).run
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([f"ERROR: *{message}*"])
    assert baseline.read_text() == damaged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((GATE,), "no baseline at *; create it with --attn-audit-update"),
        (("--attn-audit-update",), "needs a file"),
        (("--attn-audit-baseline=",), "needs a path"),
        (("--attn-audit-baseline=.", "--attn-audit-update"), "it is a directory"),
        (("-o", "attn_audit_suite_growth=lots"), "must look like '5', '25%' or '5 or 25%'"),
        (("-o", "attn_audit_new_function=-1"), "must be a whole number"),
    ],
)
def test_bad_options(audit, arguments, message):
    run = audit(*arguments).run
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([f"ERROR: *{message}*"])
