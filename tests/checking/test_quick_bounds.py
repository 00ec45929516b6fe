"""The quick judge accepts nothing that the full one would fail, near the bound too."""

import os
import random

import numpy as np
import pytest
from pytest_attn_conformance.implementations import packed_reference, paged_reference, reference

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core import judge
from pytest_attn_conformance.core.executor import Observation
from pytest_attn_conformance.core.expected import expected_of

RUNS = int(os.environ.get("ATTN_RUNS", 40))
FUNCTIONS = {
    "dense": ("attention", reference.attention),
    "loose": ("attention", attention_impl(reference.attention, loose=["logits", "padded-rows"])),
    "packed": ("attention", packed_reference.attention),
    "paged": ("paged", paged_reference.paged_attention),
}


def with_error(workload, expected, name, share, stream):
    """The right answers, with one element off by that share of its bound."""
    arrays = {n: np.nan_to_num(e.want) for n, e in expected.items() if n != "jvp"}
    judged = np.flatnonzero(np.isfinite(expected[name].bound))
    if len(judged):
        at = stream.choice(judged)
        arrays[name].flat[at] += share * max(expected[name].bound.flat[at], 1e-300)
    results = {n: x for n, x in arrays.items() if n in workload.calls[0].results}
    return Observation(results, {}, {n: x for n, x in arrays.items() if n not in results})


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_both_judges_agree(kind, checked, monkeypatch):
    monkeypatch.setattr("pytest_attn_conformance.core.checker.EXTRA_INPUT_BYTES", 4e6)
    monkeypatch.setattr(judge, "WELL_WITHIN", 1.0)
    operator, function = FUNCTIONS[kind]
    run, stream = checked(function, operator), random.Random(0)
    cases = [c for c in run.cases.values() if c.has("!dropout+!paths+!generation+!memory")]
    cases = [case for case in cases if run.suite.run_bytes(case) < 20e6]
    sampled, accepted, failed = 0, 0, 0
    for case in stream.choices(cases, k=RUNS):
        case = stream.choice(run.suite.space.on_each_input(case))
        workload, precision = run.checker.workload(case), run.checker.precision(case)
        full, quick = (expected_of(workload, precision, quick) for quick in (False, True))
        sampled += bool(workload.calls[0].sample)
        for name in full.keys() - {"jvp"}:
            if quick[name].bound.shape == full[name].bound.shape:
                asked = ~np.isnan(full[name].bound)
                assert (quick[name].bound[asked] <= full[name].bound[asked] * (1 + 1e-9)).all()
            for share in (0.0, 0.9, 1.01, np.nan):
                observed = with_error(workload, full, name, share, stream)
                passes = judge.accepted(workload, observed, quick) is not None
                findings = judge.judge(workload, observed, full).findings
                assert not (passes and findings), (case.name, name, share)
                accepted, failed = accepted + passes, failed + bool(findings)
    assert min(accepted, failed) >= RUNS and sampled
