"""An operator, a framework and a convention from other packages, found by their entry points."""

import ast
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from pytest_attn_conformance import check
from pytest_attn_conformance.extending import Axis, Contract, Operator, Space

GRU = Path(__file__).parents[2] / "examples" / "gru"

FAULTY = """
from attn_gru.reference import gru as right

def gru(x, h0, kernel, recurrent_kernel, bias, seq_lengths=None, reverse=False):
    reverse = reverse and seq_lengths is None
    return right(x, h0, kernel, recurrent_kernel, bias, seq_lengths=seq_lengths, reverse=reverse)
"""

OTHERS = """
from dataclasses import replace
import numpy as np
from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.extending import NUMPY

def start(request):
    def function(*arrays, **options):
        return np.float32(request.function(*(x.tolist() for x in arrays), **options))
    return NUMPY.start(replace(request, function=function))

LISTS = replace(NUMPY, arrays="lists", start=start)

def adapt(function):
    values_first = lambda q, k, v: function(v, k, q)
    return attention_impl(values_first, framework="lists", dtypes=["float32"], unsupported=["gqa"])

@attention_impl(unsupported=["mqa"])
def kernel(v, k, q):
    assert type(q) is list
    weights = np.exp(np.einsum("btnh,bsnh->btns", q, k) / len(q[0][0][0]) ** 0.5)
    return np.einsum("btns,bsnh->btnh", weights / weights.sum(-1, keepdims=True), v)
"""


def install(pytester, monkeypatch, entry_points):
    info = pytester.mkdir("other-1.0.dist-info")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: other\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    monkeypatch.setenv("PYTHONPATH", str(pytester.path), prepend=os.pathsep)


def test_the_gru_installs_gets_its_flag_passes_and_catches_a_fault(pytester, monkeypatch):
    source, site = pytester.path / "source", pytester.path / "site"
    shutil.copytree(GRU, source)
    pip = ["pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", *pip, f"--target={site}", source], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    pytester.makepyfile(faulty=FAULTY)

    right = pytester.runpytest_subprocess("--gru-impl=reference", "--attn-only")
    assert right.ret == 0 and right.parseoutcomes()["passed"] > 15
    wrong = pytester.runpytest_subprocess("--gru-impl=faulty:gru", "--attn-group=masks")
    wrong.assert_outcomes(passed=2, failed=1)
    wrong.stdout.fnmatch_lines(["*lengths+reverse: matches the oracle when reverse is ignored"])


def test_the_gru_is_short_and_uses_only_public_names():
    sources = [path.read_text() for path in GRU.glob("attn_gru/*.py")]
    assert len("".join([*sources, (GRU / "pyproject.toml").read_text()]).splitlines()) < 250
    nodes = (node for source in sources for node in ast.walk(ast.parse(source)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {m for m in modules if "conformance" in m} == {"pytest_attn_conformance.extending"}


def test_a_framework_and_a_convention(pytester, monkeypatch):
    install(
        pytester,
        monkeypatch,
        "[pytest_attn_conformance.frameworks]\nlists = others:LISTS\n"
        "[pytest_attn_conformance.conventions]\nvalues-first = others:adapt\n",
    )
    pytester.makepyfile(others=OTHERS)
    flags = ("--attn-impl=others:kernel", "--attn-group=core", "--attn-input=ordinary")
    adapted = pytester.runpytest_subprocess(*flags, "--attn-convention=values-first")
    assert adapted.ret == 0
    adapted.stdout.fnmatch_lines(["*unclaimed: *gqa, mqa*"])
    assert pytester.runpytest_subprocess(*flags, "--attn-framework=lists", "-x").ret == 1


def test_a_broken_entry_point_stops_only_the_runs_that_ask_for_it(pytester, monkeypatch):
    points = "lost = nowhere:X\nodd-one = os:sep\nattn = nowhere:X\nlstm = nowhere:X\n"
    install(pytester, monkeypatch, f"[pytest_attn_conformance.operators]\n{points}")
    pytester.makepyfile("def test_own(): pass")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    for flag, said in (("lost", "importing the operator lost failed"), ("odd-one", "an Operator")):
        result = pytester.runpytest_subprocess(f"--{flag}-impl=os:getcwd")
        assert result.ret == 4 and said in result.stderr.str()


@pytest.mark.parametrize(
    ("keywords", "axes", "said"),
    [
        ({"flip": "fliped"}, [Axis("a", "core", ("plain", "flipped"))], "Did you mean 'flipped'"),
        ({}, [Axis("a", "core", ("off", "on")), Axis("b", "core", ("off",))], "the value 'off'"),
        ({}, [Axis("a", "mine", ("off", "on"))], "unknown group 'mine'"),
    ],
    ids=["pattern", "twice", "group"],
)
def test_a_slip_in_an_operators_table_is_named(keywords, axes, said):
    with pytest.raises(ValueError, match=said):
        Operator(Contract("mine", ("x",), keywords), Space(tuple(axes)), print, print)


def test_an_oracle_that_leaves_a_gradient_out_fails_the_case(monkeypatch):
    monkeypatch.syspath_prepend(GRU)
    example, reference = import_module("attn_gru"), import_module("attn_gru.reference")

    def forgetful(call, precision):
        return {name: x for name, x in example.oracle(call, precision).items() if name != "dh0"}

    function = replace(example.GRU, oracle=forgetful).declare(reference.gru)
    assert "the oracle of gru gives no dh0" in str(check(function, cases=["core[one-step]"]))
