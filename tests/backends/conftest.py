import pytest


@pytest.fixture(autouse=True)
def simulated_evidence(request, monkeypatch):
    """These tests are about the simulation, whichever compilers happen to be installed."""
    if request.path.name != "test_real_compilers.py":
        monkeypatch.setenv("ATTN_NO_COMPILER", "1")
