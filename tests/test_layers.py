"""The package's folders form layers, and the judging side needs no framework."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from pytest_attn_conformance.registry import installed

NAME = "pytest_attn_conformance"
ROOT = Path(__file__).parent.parent
LAYERS = [
    "plugin",
    "library testcount extending backends",
    "report",
    "conventions",
    "operators",
    "frameworks",
    "core",
    "planning registry targets files",
    "errors frames versions",
    "__init__",  # It names everything, and loads nothing until it is asked.
]
"""A folder or file imports only from itself and from the lines below it."""
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text()
    for path in (ROOT / NAME).rglob("*.py")
}


def imports(module, sources):
    """Our modules that this one imports, inside functions and for type checking too."""
    package = module.rpartition(".")[0]
    for node in ast.walk(ast.parse(sources[module])):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from ({base, *(f"{base}.{alias.name}" for alias in node.names)} & sources.keys())
        elif isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & sources.keys()


def upward(sources):
    pairs = {(m.split(".")[1], i.split(".")[1]) for m in sources for i in imports(m, sources)}
    return {(a, b) for a, b in pairs if a != b and DEPTH[a] >= DEPTH[b] and a != "__init__"}


def test_imports_point_down():
    assert {module.split(".")[1] for module in SOURCES} == DEPTH.keys()
    assert upward(SOURCES) == set()
    planted = {f"{NAME}.core.new": "def f():\n    from ..frameworks.jax import cache"}
    assert upward(SOURCES | planted) == {("core", "frameworks")}


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports(module, SOURCES)) for module in SOURCES}
    assert set(TopologicalSorter(graph).static_order()) == SOURCES.keys()


@pytest.mark.parametrize(
    ("absent", "folders"),
    [
        ("jax jaxlib pytest", "library extending report conventions operators core"),
        ("jax jaxlib numpy", "testcount planning"),
    ],
    ids=["jax-and-pytest", "numpy"],
)
def test_folders_import_with_a_library_absent(absent, folders):
    modules = [m.removesuffix(".__init__") for m in SOURCES if m.split(".")[1] in folders.split()]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))"
    subprocess.run([sys.executable, "-c", f"{script}; import {', '.join(modules)}"], check=True)


def holding(pattern):
    """The folders, two deep, of the modules that have it."""
    found = (module for module, text in SOURCES.items() if re.search(pattern, text, re.MULTILINE))
    return {".".join(module.split(".")[1:-1][:2]) for module in found}


def test_only_the_plugin_and_the_test_counts_import_pytest():
    folders = {folder.split(".")[0] for folder in holding(r"^\s*(import|from) _?pytest\b")}
    assert folders == {"plugin", "testcount"}


def test_private_names_of_jax_stay_in_its_folder():
    assert holding(r"jax\._src") == {"frameworks.jax"}


def particulars(source):
    """The operators, frameworks and axis letters that some code names. NumPy is the oracle's."""
    words = {*installed("operator"), *installed("framework"), "triton"} - {"numpy"}
    names = re.findall("|".join(words), source, re.IGNORECASE)
    texts = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    return names + [x for x in texts if isinstance(x, str) and re.fullmatch("[BTSNKHVQLPIG]+", x)]


def test_the_core_names_no_operator_framework_or_axis_letter():
    core = {m.split(".", 2)[2]: particulars(s) for m, s in SOURCES.items() if ".core." in m}
    # This N stands for a number in a message.
    assert {module: found for module, found in core.items() if found} == {"findings": ["N"]}
    assert particulars('sizes["T"]  # As in an LSTM.') == ["LSTM", "T"]
