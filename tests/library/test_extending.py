"""An operator, a framework and a convention from other packages, found by their entry points."""

import ast
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from pytest_attn_conformance import check
from pytest_attn_conformance.core.vetting import vet
from pytest_attn_conformance.extending import Axis, Contract, Operator, Space
from pytest_attn_conformance.library.start import operator_named
from pytest_attn_conformance.registry import installed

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
from pytest_attn_conformance.extending import NUMPY, Form

def start(request):
    def function(*arrays, **options):
        return np.float32(request.function(*(x.tolist() for x in arrays), **options))
    return NUMPY.start(replace(request, function=function))

LISTS = replace(NUMPY, arrays="lists", start=start)

def form(callee):
    declared = {"dtypes": ["float32"], "unsupported": ["gqa"]}
    return Form("attention", "[B,T,N,H]", lambda send, q, k, v: send(v, k, q), declared=declared)

@attention_impl(framework="lists", unsupported=["mqa"])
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
        "[pytest_attn_conformance.conventions]\nvalues-first = others:form\n",
    )
    pytester.makepyfile(others=OTHERS)
    flags = ("--attn-impl=others:kernel", "--attn-group=core", "--attn-input=ordinary")
    adapted = pytester.runpytest_subprocess(*flags, "--attn-convention=values-first")
    assert adapted.ret == 0
    adapted.stdout.fnmatch_lines(["*unclaimed: *gqa, mqa*"])
    assert pytester.runpytest_subprocess(*flags, "-x").ret == 1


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
        ({}, [Axis("a", "core", (False, True))], "a takes a tuple of strings"),
    ],
    ids=["pattern", "twice", "group", "no-string"],
)
def test_a_slip_in_an_operators_table_is_named(keywords, axes, said):
    with pytest.raises(ValueError, match=said):
        Operator(Contract("mine", ("x",), keywords), Space(tuple(axes)), print, print)


def without(found, name):
    return {key: value for key, value in found.items() if key != name}


SLIPS = {
    "gives no Expected for dh0": ("oracle", lambda found, *_: without(found, "dh0")),
    "would let faults pass": (
        "oracle",
        lambda found, *_: {n: replace(x, bound=x.bound * np.nan) for n, x in found.items()},
    ),
    "want and bound of the shape": (
        "oracle",
        lambda found, *_: {n: replace(x, bound=1e-6) for n, x in found.items()},
    ),
    "does not pass reverse": ("inputs", lambda call, *_: replace(call, options={})),
    "2 letters for h0": ("inputs", lambda call, *_: replace(call, axes=without(call.axes, "h0"))),
    "a cotangent for dy": ("inputs", lambda call, *_: replace(call, cotangents={"dy": 0})),
    r"inputs\(\) raised KeyError: 'shapes'": ("inputs", lambda call, case, *_: case["shapes"]),
}


@pytest.fixture
def gru(monkeypatch):
    monkeypatch.syspath_prepend(GRU)
    return import_module("attn_gru").GRU


def refusal(operator):
    with pytest.raises(ValueError, match="the operator gru is at fault") as error:
        check(operator.declare(import_module("attn_gru.reference").gru))
    return error


@pytest.mark.parametrize("said", SLIPS)
def test_a_slip_in_an_operators_code_is_blamed_on_the_operator(gru, said):
    part, spoil = SLIPS[said]
    spoilt = {part: lambda *arguments: spoil(getattr(gru, part)(*arguments), *arguments)}
    refusal(replace(gru, **spoilt)).match(said)


def test_what_an_operator_lists_and_never_checks_is_refused(gru):
    idle = gru.space.adding(Axis("gate", "core", ("soft", "hard")))
    refusal(replace(gru, space=idle)).match("for hard, inputs.. makes the same call")
    fewer = replace(gru.contract, differentiable=("x",))
    refusal(replace(gru, contract=fewer)).match("gives dh0, but the contract does not")
    with pytest.raises(ValueError, match="unknown argument 'weight'"):
        replace(gru, contract=replace(gru.contract, differentiable=("weight",)))


@pytest.mark.parametrize("name", installed("operator"))
def test_the_installed_operators_are_sound(name):
    vet(operator_named(name))
