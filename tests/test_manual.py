"""The manual names everything that a user can type, and links only to what exists."""

import re
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest

from pytest_attn_conformance.report import failure

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


@pytest.mark.parametrize("registration", REGISTRATIONS, ids=lambda r: r.name)
def test_every_value_keyword_and_declaration_is_named(registration):
    operator = import_module(registration.module).OPERATOR
    declaration, manual = operator.declaration, "".join(PAGES.values())
    names = [*operator.space.axis_of, *declaration.KEYWORDS, *(f.name for f in fields(declaration))]
    spelt_by_rule = re.compile(r"-\d+x\d+")
    assert [n for n in names if f"`{n}`" not in manual and not spelt_by_rule.search(n)] == []


def test_every_flag_is_named(pytester):
    flags = set(
        re.findall(
            r"--(?:attn|lstm|paged)-[a-z-]*[a-z]\b(?!-)", pytester.runpytest("--help").stdout.str()
        )
    )
    assert len(flags) > 15
    assert [flag for flag in flags if flag not in "".join(PAGES.values())] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
            linked = (page.parent / name if name else page).read_text()
            headings = re.findall(r"^#+ (.*)", linked.lower(), re.MULTILINE)
            assert not anchor or anchor in [h.replace(" ", "-") for h in headings], (page, anchor)


def test_the_paged_pages_adapter_passes_and_fails_as_shown_without_its_plus_one(
    checked, monkeypatch
):
    page, folder = PAGES[ROOT / "docs" / "paged.md"], ROOT / "examples" / "paged"
    source = (folder / "adapter.py").read_text()
    assert source in page
    monkeypatch.syspath_prepend(folder)

    def result(source):
        exec(source, names := {})
        return checked(names["paged"], "paged", input="ordinary", diagnose=True)[
            "window-short+write"
        ]

    assert result(source).outcome == "passed"
    printed = failure.text(result(source.replace("size + 1", "size")), "CPU")
    shown = page.split("\n...\n", 1)[1].split("\n```")[0].splitlines()[1:]
    assert [line for line in shown if line != "..." and line not in printed] == []


def test_the_readmes_kernel_fails_as_the_readme_shows(pytester):
    (source, _), (console, _) = (
        re.findall(rf"```{language}\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL)
        for language in ("python", "console")
    )
    pytester.makepyfile(kernels=source)
    command, *shown = console.splitlines()
    printed = pytester.runpytest_subprocess(*command.split()[2:], "-k", "scale-zero").stdout.str()
    failure, summary = "\n".join(shown).rsplit("\n...\n", 1)
    # The version of jax varies, and with it the last digits.
    starts = [re.split(r", jax |: [\d,]+ of ", x.strip("_. "))[0] for x in failure.splitlines()]
    assert [start for start in starts if start not in printed] == []
    planned = sum(map(int, re.findall(r"\d+", summary.splitlines()[0])))
    assert f"{planned} cases planned" in printed
