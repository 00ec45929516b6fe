"""Times from JUnit, counts from git, and their rendering."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from pytest_attn_conformance.report import audit as render
from pytest_attn_conformance.report.markup import escape_markdown, markdown_code
from pytest_attn_conformance.testcount import baseline
from pytest_attn_conformance.testcount.history import read_history

SUITE = """
import pytest
from absl.testing import parameterized

@pytest.mark.parametrize("a", ["x.y", "[</pre><script>"])
@pytest.mark.parametrize("b", [1, 2])
@pytest.mark.parametrize("c", [1, 2])
def test_marks(a, b, c): pass

class Test(parameterized.TestCase):
    @parameterized.parameters(1, 2)
    def test_absl(self, a): pass
"""


def commit(directory, subject):
    for command in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "-m", subject]):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *command], cwd=directory, check=True, capture_output=True)


def write_counts(path, count):
    entries = {f"test_a.py::test_{i}": baseline.Entry(1, {}) for i in range(count)}
    path.write_text(baseline.dumps(entries))


@pytest.mark.parametrize("options", [(), ("--junit-prefix=py3.11",)])
def test_times_come_from_a_real_junit_file(pytester, audit, options):
    pytester.makepyfile(**{"sub/test_a": SUITE})
    pytester.runpytest("--junitxml=run.xml", *options).assert_outcomes(passed=10)
    junit = pytester.path / "run.xml"
    junit.write_text(re.sub(r'time="[\d.]+"', 'time="1.5"', junit.read_text()))
    audited = audit("--attn-audit-junit=run.xml")
    times = [(r["seconds"], r["seconds_saved"]) for r in audited.result["functions"]]
    assert times == [(12, 6), (3, None)]
    audited.run.stdout.fnmatch_lines(["10 of * 10 cases *took 15.0 s. * save about 6.0 s."])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        ("<testsuite>", "not a JUnit XML file: no element found"),
        ("<coverage/>", "has no <testsuite>"),
        ('<testsuite><testcase name="t" time="1,5"/></testsuite>', "the time of t is '1,5'"),
    ],
)
def test_a_bad_junit_file_is_explained(pytester, audit, content, message):
    if content:
        pytester.makefile(".xml", run=content)
    run = audit("--attn-audit-junit=run.xml").run
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([f"ERROR: *{message}*"])


def test_history_follows_a_rename_and_passes_over_damage(tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "ci" / "new [1].json"
    write_counts(old, 10)
    assert read_history(old) == []
    commit(tmp_path, "first")
    old.write_text("{")
    commit(tmp_path, "damaged")
    write_counts(old, 20)
    commit(tmp_path, "doubled")
    new.parent.mkdir()
    old.rename(new)
    commit(tmp_path, "moved")
    points = [(point["subject"], point["tests"]) for point in read_history(new)]
    assert points == [("first", 10), ("doubled", 20), ("moved", 20)]


def test_every_format_has_the_history_and_keeps_text_as_text(pytester, audit):
    pytester.makepyfile(test_a=SUITE)
    for count in (5, 10):
        write_counts(pytester.path / "counts.json", count)
        commit(pytester.path, "<b>a|b</b>")
    audited = audit("--attn-audit-baseline=counts.json")
    audited.run.stdout.re_match_lines([r".* 10 +\+5 +10  <b>a\|b</b>"])
    result = json.loads(json.dumps(audited.result))

    page = ElementTree.fromstring(f"<div>{render.html(result)}</div>")
    assert not {"b", "script"} & {element.tag for element in page.iter()}
    assert "[</pre><script>" in page.find("pre").text
    assert [float(circle.get("cy")) for circle in page.iter("circle")] == [92, 14]

    markdown = render.markdown(result)
    assert r"| 10 | +5 | 10 | \<b\>a\|b\</b\> |" in markdown
    assert "| 8 | 4 | +8 | full product | test_a.py::test_marks |" in markdown


def test_the_terminal_shows_the_largest_unless_verbose(pytester, audit):
    test = "@pytest.mark.parametrize('n', range({0}))\ndef test_{0}(n): pass\n"
    pytester.makepyfile("import pytest\n" + "".join(test.format(n) for n in range(1, 18)))
    audit().run.stdout.fnmatch_lines(["*::test_17", "*::test_3", "... and 2 more functions; -v*"])
    audit("-v").run.stdout.fnmatch_lines(["*list*::test_1"])


def test_the_markdown_fits_a_comment_and_the_page_sorts_the_rest(pytester, audit):
    marks = "".join(f"@pytest.mark.parametrize({name!r}, [1, 2])\n" for name in "ab")
    test = marks + "@pytest.mark.parametrize('c', range({0}))\ndef test_{0}{1}(a, b, c): pass\n"
    pytester.makepyfile(
        "import pytest\n" + "".join(test.format(n, "_x" * 900) for n in range(2, 40))
    )
    write_counts(pytester.path / "counts.json", 1)
    audit("--attn-audit-baseline=counts.json", "--attn-report=a.md", "--attn-report=a.html")
    markdown = (pytester.path / "a.md").read_text()
    assert len(markdown) < 30_000 and "The HTML report has 28 more savings." in markdown
    assert (
        markdown.index("Gate failed") < markdown.index("What changed") < markdown.index("savings")
    )

    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.goto((pytester.path / "a.html").as_uri())
        table = page.locator(".sortable").last
        for falling in (True, False):
            table.get_by_text("Cases", exact=True).click()
            counts = list(map(int, table.locator("td:first-child").all_inner_texts()))
            assert len(counts) == 38 and counts == sorted(counts, reverse=falling)


def test_markup():
    assert escape_markdown("a_b _c_ [d]\n*e*") == r"a_b \_c\_ \[d\] \*e\*"
    assert [escape_markdown(text) for text in ("- a", "1. a", "1.5")] == [r"\- a", r"1\. a", "1.5"]
    assert markdown_code("```") == "````\n```\n````"
