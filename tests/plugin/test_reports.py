import json
import shutil

import pytest

REPORTS = [f"--attn-report=out/report.{suffix}" for suffix in ("json", "md", "html")]
MARKUP = "<script>alert(1)</script> | ``` **x**"


@pytest.fixture
def out(host):
    host.suite("never_causal", "--attn-impl=kernels:raises_markup", *REPORTS)
    return host.path / "out"


def test_json_and_markdown(out):
    report = json.loads((out / "report.json").read_text())
    assert (report["version"], report["complete"]) == (1, True)
    wrong, raising = report["suites"]
    assert wrong["counts"] == {
        "passed": 3,
        "failed": 2,
        "known-failure": 0,
        "unsupported": 0,
        "skipped": 0,
    }
    assert 0 < wrong["pairs_passed"] < wrong["pairs"]
    assert any(MARKUP in case["message"] for case in raising["cases"])

    markdown = (out / "report.md").read_text()
    assert "| attention\\[kernels:never_causal\\] | CPU, numpy " in markdown
    assert " | 2 passed | 2 failed |" in markdown
    prose = "".join(markdown.split("````")[::2])
    assert MARKUP in markdown and "<script>" not in prose


def test_the_page_in_a_browser(out):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page, events = browser.new_page(viewport={"width": 420, "height": 800}), []
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", lambda dialog: events.append("a script ran"))
        page.goto((out / "report.html").as_uri())

        assert events == [(out / "report.html").as_uri()]
        assert page.locator(".matrix td.failed").all_inner_texts() == ["2 failed", "1 failed"]
        assert MARKUP in page.locator("body").inner_text()
        assert page.locator("script").count() == 0
        keys, picture = page.locator("figure:visible").all()[:2]
        assert keys.inner_text().startswith("keys seen in the output")
        assert picture.inner_text().startswith("output: position t across, example down")
        assert picture.locator("svg").bounding_box()["width"] > 100
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        page.get_by_text("All 5 cases").click()
        assert page.get_by_role("cell", name="edges[high-logits]").is_visible()
        browser.close()


@pytest.mark.parametrize("args", [["interrupted"], ["raises_markup", "-x"]], ids=["ctrl-c", "x"])
def test_a_stopped_run_writes_valid_reports_marked_incomplete(host, args):
    host.pytester.makeconftest(
        "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.name[0] != 'm')"
    )
    result = host.suite(*args, *REPORTS)
    assert result.ret != 0
    assert host.report("out/report.json")["complete"] is False
    for suffix in ("md", "html"):
        assert "incomplete" in (host.path / f"out/report.{suffix}").read_text()


def test_the_audit_goes_into_the_reports(host):
    assert host.run("--attn-audit", "--attn-impl=kernels:right", *REPORTS).ret == 0
    assert "attention[kernels:right]" in json.dumps(host.report("out/report.json")["audit"])
    for suffix in ("md", "html"):
        shown = "4 tests in 2 functions" if suffix == "md" else "kernels:right"
        assert shown in (host.path / f"out/report.{suffix}").read_text()
