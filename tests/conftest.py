import jax
import pytest


@pytest.fixture
def compiles(monkeypatch):
    calls, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *a: calls.append(a) or compile(*a))
    return calls
