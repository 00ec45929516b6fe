"""The manual names all that a user can type, links to what exists, and shows real output."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

import pytest_attn_conformance
from pytest_attn_conformance import registry
from pytest_attn_conformance.library.start import operator_named
from pytest_attn_conformance.report import failure

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = {path: path.read_text() for path in (README, *ROOT.glob("docs/*.md"))}
MANUAL = "\n".join(PAGES.values())
# An installed one, such as the example's, has a manual of its own.
OPERATORS = [name for name in registry.flags() if registry.is_ours("operator", name)]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def not_printed(shown, printed):
    """The version of jax varies, and with it the last digits."""
    starts = (re.split(r", jax |: [\d,]+ of ", line.strip("_. "))[0] for line in shown.splitlines())
    return [start for start in starts if start not in printed]


@pytest.mark.parametrize("name", OPERATORS)
def test_every_value_keyword_declaration_and_built_in_is_named(name):
    operator = operator_named(name)
    declarations = [f.name for f in fields(operator.declaration) if f.name != "contract"]
    names = [*operator.space.axis_of, *operator.contract.keywords, *declarations]
    names += registry.flags()[name].built_ins
    spelt_by_rule = re.compile(r"-\d+x\d+|^tokens-")
    assert [n for n in names if f"`{n}`" not in MANUAL and not spelt_by_rule.search(n)] == []


def test_every_public_name_is_named():
    code = " ".join(re.findall(r"```.*?```|`.*?`", MANUAL, re.DOTALL))
    assert set(pytest_attn_conformance.__all__) - set(re.findall(r"\w+", code)) == set()


def test_every_flag_is_named(pytester):
    flags = set(
        re.findall(
            r"--(?:attn|lstm|paged|linear)-[a-z-]*[a-z]\b(?!-)",
            pytester.runpytest("--help").stdout.str(),
        )
    )
    assert len(flags) > 15
    assert [flag for flag in flags if flag not in MANUAL] == []


def test_the_manual_stays_short():
    assert len(MANUAL.split()) < 18_000


def test_links_lead_somewhere():
    for page in (*PAGES, *ROOT.glob("benchmarks/**/*.md")):
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            linked = (page.parent / name if name else page).read_text()
            headings = re.findall(r"^#+ (.*)", linked.lower(), re.MULTILINE)
            assert not anchor or anchor in [h.replace(" ", "-") for h in headings], (page, anchor)


@pytest.mark.parametrize("page", [README, ROOT / "docs" / "assertions.md"], ids=lambda p: p.stem)
def test_the_assertion_fails_as_the_page_shows(page):
    with pytest.raises(AssertionError) as raised:
        exec(blocks(page, "python")[0], {})
    assert not_printed(blocks(page, "text")[0], f"AssertionError: {raised.value}") == []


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


def test_the_variant_fails_as_its_page_shows(pytester):
    page = ROOT / "docs" / "variants.md"
    pytester.makepyfile(kernels=blocks(page, "python")[0])
    command, shown = blocks(page, "console")[0].split("\n", 1)
    assert (
        not_printed(shown, pytester.runpytest_subprocess(*command.split()[2:]).stdout.str()) == []
    )


def test_the_readmes_kernel_fails_as_the_readme_shows(pytester):
    pytester.makepyfile(kernels=blocks(README, "python")[2])
    command, shown = blocks(README, "console")[1].split("\n", 1)
    printed = pytester.runpytest_subprocess(*command.split()[2:], "-k", "scale-zero").stdout.str()
    assert not_printed(shown, printed) == []
