import os

import jax
import pytest


@pytest.fixture
def compiles(monkeypatch):
    calls, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *a: calls.append(a) or compile(*a))
    return calls


@pytest.fixture(autouse=True)
def simulated_evidence(request, monkeypatch):
    """Our tests are about the simulation, whichever compilers happen to be installed."""
    if "ATTN_TEST_COMPILER" not in os.environ and "attn_conformance" not in request.keywords:
        monkeypatch.setenv("ATTN_NO_COMPILER", "1")
