"""What the adapters owe their users beside passing the suites, which `.ci/libraries` runs."""

import ast
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

BUILT_INS = "pytest_attn_conformance.implementations"
MODULES = [
    "keras_adapters",
    "flax_adapters",
    "flax_nnx_adapter",
    "equinox_adapters",
    "tokamax_adapter",
    "lstm_ref_adapter",
]


@pytest.mark.parametrize("module", MODULES)
def test_an_adapter_stands_alone_on_the_public_api(module):
    source = Path(find_spec(f"{BUILT_INS}.{module}").origin).read_text()
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    ours = {node.module for node in imports if node.level or node.module.startswith("pytest_attn")}
    assert ours == {"pytest_attn_conformance"}


@pytest.mark.parametrize(
    ("backend", "first", "message"),
    [
        ("torch", "", "KERAS_BACKEND is torch"),
        ("numpy", "import keras, os; del os.environ['KERAS_BACKEND']", "already runs on numpy"),
    ],
)
def test_keras_on_another_backend_is_refused(backend, first, message, tmp_path):
    pytest.importorskip("keras")
    result = subprocess.run(
        [sys.executable, "-c", f"{first}\nimport {BUILT_INS}.keras_adapters"],
        env={**os.environ, "KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert message in result.stderr
    assert "set KERAS_BACKEND=jax" in result.stderr


def test_the_linen_adapter_loads_without_nnx():
    pytest.importorskip("flax.linen")
    without_nnx = "import sys; sys.modules['flax.nnx'] = None"
    linen = f"from {BUILT_INS}.flax_adapters import linen_attention, lstm"
    subprocess.run([sys.executable, "-c", f"{without_nnx}; {linen}"], check=True)
