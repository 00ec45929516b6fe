"""The package's folders form layers, and the judging side needs no framework."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

NAME = "pytest_attn_conformance"
ROOT = Path(__file__).parent.parent
LAYERS = [
    "__init__ plugin absl_suite kernel_check",
    "collection",
    "reporting",
    "paged",
    "audit checking executors attention lstm",
    "backends contract grouping",
    "known settings",
    "planning registry targets files findings markup",
    "errors frames versions",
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
    planted = {f"{NAME}.checking.new": "def f():\n    from ..executors.jax import cache"}
    assert upward(SOURCES | planted) == {("checking", "executors")}


def test_no_files_import_each_other_in_a_circle():
    graph = {module: set(imports(module, SOURCES)) for module in SOURCES}
    assert set(TopologicalSorter(graph).static_order()) == SOURCES.keys()


@pytest.mark.parametrize(
    ("absent", "folders"),
    [
        ("jax jaxlib", "attention lstm paged checking contract known reporting audit"),
        ("jax jaxlib numpy", "audit grouping known planning"),
    ],
    ids=["jax", "numpy"],
)
def test_folders_import_with_a_library_absent(absent, folders):
    modules = [m.removesuffix(".__init__") for m in SOURCES if m.split(".")[1] in folders.split()]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))"
    subprocess.run([sys.executable, "-c", f"{script}; import {', '.join(modules)}"], check=True)


def test_private_names_of_jax_stay_in_the_backends():
    assert {m.split(".")[1] for m, text in SOURCES.items() if "jax._src" in text} == {"backends"}
