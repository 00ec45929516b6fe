"""The logic of the command that checks the models. Nothing here runs on hardware."""

import numpy as np
import pytest

from pytest_attn_conformance import target
from pytest_attn_conformance.backends import assumptions
from pytest_attn_conformance.frameworks.jax.machine import attached_platform
from pytest_attn_conformance.frameworks.jax.simulation import (
    attention_model,
    lstm_model,
    packed_model,
    paged_model,
)

pytestmark = pytest.mark.jax_version


@pytest.fixture(autouse=True)
def no_gpu():
    if attached_platform() == "gpu":
        pytest.skip("with a GPU, run the command itself")


def test_the_model_does_what_the_list_says(capsys):
    code = assumptions.main(["--model"])
    table = capsys.readouterr().out
    assert code == 0, table
    assert "says nothing about hardware" in table


def test_without_a_gpu_the_command_stops(capsys):
    assert assumptions.main([]) == 2
    assert "no GPU is attached" in capsys.readouterr().err


def test_the_manual_marks_every_assumption(request):
    rows = (request.config.rootpath / "benchmarks/cudnn.md").read_text().splitlines()
    for statement in assumptions.ASSUMPTIONS:
        (row,) = [row for row in rows if row.startswith(f"| {statement} |")]
        assert row.split("|")[2].strip() in ("confirmed", "open")


def misconfigured(**changes):
    return attention_model, "execute", lambda real: lambda spec, *a: real(spec | changes, *a)


def results_changed(model, change):
    return model, "execute", lambda real: lambda *args: change(real(*args))


WRONG_MODELS = {
    "masking is aligned": misconfigured(causal=False),
    "left edge": misconfigured(causal=True),
    "after the scale": misconfigured(scale=1.0),
    "logsumexp": results_changed(attention_model, lambda r: [r[0], r[1] / np.log(2)]),
    "Padded rows": results_changed(attention_model, lambda r: [x + 1 for x in r]),
    "a padded row is": results_changed(attention_model, lambda r: list(map(np.nan_to_num, r))),
    "192 keys": results_changed(attention_model, lambda r: [x * np.nan for x in r]),
    "above 256": (attention_model, "_validate", lambda real: lambda *args: None),
    "broadcast axes": results_changed(attention_model, lambda r: r[:3] + [x / 2 for x in r[3:]]),
    "Paged key": (paged_model, "_gather", lambda real: lambda x, *args: real(x[::-1], *args)),
    "row of their own": results_changed(packed_model, lambda r: [r[0], r[1][::-1]]),
    "all matrices": (lstm_model, "_cells", lambda real: lambda *args: real(*args)[::-1]),
    "past the length give": (lstm_model, "_steps", lambda real: lambda _, *args: real(6, *args)),
    "any length is 0": (lstm_model, "execute", lambda real: lambda *args: []),
}


@pytest.mark.parametrize("words", WRONG_MODELS)
def test_a_wrong_model_is_found_out(words, monkeypatch):
    module, name, spoil = WRONG_MODELS[words]
    monkeypatch.setattr(module, name, spoil(getattr(module, name)))
    (statement,) = [text for text in assumptions.ASSUMPTIONS if words in text]
    with target("h100"):
        assert assumptions.outcome(statement) != "holds"


def test_ampere_is_not_asked_about_packed_sequences():
    with target("a100"):
        outcomes = {assumptions.outcome(s) for s in assumptions.ASSUMPTIONS if "packed" in s}
    assert outcomes == {"not tried, since it needs Hopper"}


def test_one_broken_assumption_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(assumptions, "ASSUMPTIONS", {"a": lambda: 1 / 0, "b": lambda: True})
    assert assumptions.main(["--model"]) == 1
    assert "a  RAISED ZeroDivisionError" in capsys.readouterr().out
