"""What the release e4e4517 wrote, about the two modules beside this file, still runs or opens."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from pytest_attn_conformance import check

HERE = Path(__file__).parent
KERNEL = "kernels.py:attention"


@pytest.fixture
def repository(pytester):
    for name in ("kernels.py", "known-failures.toml", "counts.json"):
        shutil.copy(HERE / name, pytester.path)
    shutil.copy(HERE / "counted.py", pytester.path / "test_counted.py")
    pytester.syspathinsert()
    return pytester


def listed(path):
    return {entry["case"] for entry in tomllib.loads(path.read_text())["known"]}


def test_every_id_of_the_references_still_spells_its_case(released_ids):
    assert released_ids("ids.txt") > 500


def test_an_id_that_has_left_the_plan_runs_when_it_is_pasted(repository):
    planned = repository.runpytest_subprocess(f"--attn-impl={KERNEL}", "--co", "-q").stdout.str()
    gone = sorted(id for id in listed(HERE / "known-failures.toml") if id not in planned)
    pasted = [f"attn-conformance/attention[{KERNEL}]::{id}" for id in gone]
    assert gone, "choose stored ids that today's plan lacks"
    result = repository.runpytest_subprocess(*pasted, "--attn-level=smoke")
    result.assert_outcomes(failed=len(gone))
    known = "--attn-known-failures=known-failures.toml"
    repository.runpytest_subprocess(*pasted, known).assert_outcomes(xfailed=len(gone))


def test_the_known_failures_open_and_an_update_tidies_them(repository):
    path = repository.path / "known-failures.toml"
    stored = listed(path)
    before = check(KERNEL, groups=["masks"], known_failures=path)
    gone = {id for id in stored if f"known failure matches no case: {id}" in str(before)}
    assert before.ok and gone and listed(path) == stored

    assert check(KERNEL, level="smoke", known_failures=path, known_failures_update=True).ok
    assert "masks[causal+softcap]" in listed(path) and set() < stored - listed(path) <= gone


def test_the_reports_cases_end_as_they_did_and_keep_their_keys(repository):
    old = json.loads((HERE / "report.json").read_text())
    check(KERNEL, cases=[case["id"] for case in old["suites"][0]["cases"]], report="new.json")
    new = json.loads((repository.path / "new.json").read_text())
    (then,), (now,) = old["suites"], new["suites"]
    pairs = [(old, new), (then, now), *zip(then["cases"], now["cases"], strict=True)]
    for stored, fresh in pairs:
        assert [key for key in fresh if key in stored] == list(stored)
        assert all(type(fresh[key]) is type(value) for key, value in stored.items())
    for stored, fresh in pairs[2:]:
        assert all(fresh[key] == stored[key] for key in ("id", "values", "outcome", "kinds"))


def test_the_baseline_still_gates(repository):
    gate = "--attn-audit-baseline=counts.json"
    assert repository.runpytest_subprocess(gate).ret == 0
    source = repository.path / "test_counted.py"
    source.write_text(source.read_text().replace('"bfloat16"])', "*range(60)])"))
    assert repository.runpytest_subprocess(gate).ret == 1


def test_grouped_keeps_its_ids(repository):
    lines = repository.runpytest_subprocess("--co", "-q").stdout.lines
    assert {x for x in lines if "::" in x} == set((HERE / "grouped-ids.txt").read_text().split())
