"""What an update lists excuses that failure and no other."""

import random
import tomllib
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest

from pytest_attn_conformance import KnownFailure, Unsupported, attention_impl
from pytest_attn_conformance.core import listing
from pytest_attn_conformance.core.examination import examine
from pytest_attn_conformance.core.excuses import Excuses
from pytest_attn_conformance.core.findings import Finding
from pytest_attn_conformance.core.known import failures_file
from pytest_attn_conformance.core.outcome import conclude
from pytest_attn_conformance.core.settings import Settings

pytest.importorskip("tomlkit")

CASES = {
    "default": lambda q, causal: not causal and q.dtype == np.float32,
    "causal": lambda q, causal: causal,
    "float16": lambda q, causal: q.dtype == np.float16,
    "any": lambda q, causal: True,
}
INPUTS = {
    "low-logits": lambda q, v: q[..., 0].max() == -16,
    "same-sign": lambda q, v: v.mean() > 1,
    "any": lambda q, v: True,
}
ARRAYS = ("output", "dquery", "dkey", "dvalue")


def throw(error):
    raise error


def one_nan(x):
    return np.where(np.arange(x.size).reshape(x.shape) == 3, np.nan, x).astype(x.dtype)


KINDS = {
    "wrong": lambda x: x + x.dtype.type(3),
    "nan": one_nan,
    "dtype": lambda x: x.astype("f8"),
    "not implemented": lambda x: throw(ValueError(f"not implemented for {x.size} elements")),
    "overrun": lambda x: throw(ValueError(f"buffer overrun for {x.size} elements")),
    "other type": lambda x: throw(KeyError(f"not implemented for {x.size} elements")),
}
RAISING = tuple(KINDS)[3:]


@dataclass(frozen=True)
class Fault:
    case: str = "any"
    input: str = "any"
    array: str = "output"
    kind: str = "wrong"

    def on(self, name, x, q, v, causal):
        active = name == self.array and CASES[self.case](q, causal) and INPUTS[self.input](q, v)
        return KINDS[self.kind](x) if active else x

    def hides(self, other):
        """Where both act: it is the same failure, or leaves nothing in which the other shows."""
        if self.kind in RAISING and other.kind in RAISING:
            return self.kind == other.kind or ARRAYS.index(self.array) < ARRAYS.index(other.array)
        if self.kind in RAISING:
            return self.array == "output" or other.array != "output"
        return (self.array, self.kind) == (other.array, other.kind)


@pytest.fixture
def kernel(start, attend, backward, tmp_path):
    class Kernel:
        """Three cases on three inputs each, with the faults that a test gives it."""

        path, faults = tmp_path / "known.toml", ()

        def __init__(self):
            def forward(q, k, v, is_causal=False):
                return self.spoilt("output", attend(q, k, v, is_causal), q, v, is_causal)

            def gradients(arrays, cotangents, options):
                given = arrays["query"], arrays["value"], options.get("is_causal", False)
                found = backward(arrays, cotangents, options).items()
                return {name: self.spoilt(name, x, *given) for name, x in found}

            few = ["low-logits-extreme", "high-logits", "peaked-logits"]
            self.checker, cases = start(
                forward,
                gradients,
                head_dims=[8],
                unsupported=few,
                settings=Settings(diagnose=False),
            )
            self.cases = [cases[name] for name in tuple(CASES)[:3]]

        def spoilt(self, name, x, *given):
            for fault in self.faults:
                x = fault.on(name, x, *given)
            return x

        @property
        def known(self):
            return [e.known for e in failures_file.read(self.path)] if self.path.exists() else []

        def update(self, *faults):
            self.faults, listed = faults, {}
            for case in self.cases:
                excuses = Excuses(self.checker, self.known, case, case.id)
                examined = examine(self.checker, case)
                listed["attention[mine]", case.id] = listing.entries(excuses, examined, "new")
            return failures_file.update(self.path, listed)

        def results(self, *faults):
            self.faults = faults
            return [conclude(self.checker, case, self.known).result for case in self.cases]

        def failing(self, *faults):
            return {(r.case, f["input"]) for r in self.results(*faults) for f in r.failed_inputs}

    return Kernel()


def test_a_listed_fault_excuses_no_second_one(kernel):
    rng, caught = random.Random(0), Counter()
    choices = {"case": CASES, "input": INPUTS, "array": ARRAYS, "kind": KINDS}
    for what in [*choices] * 10:
        first = Fault(*(rng.choice(list(values)) for values in choices.values()))
        others = [value for value in choices[what] if value != getattr(first, what)]
        second = replace(first, **{what: rng.choice(others)})
        kernel.path.unlink(missing_ok=True)
        of_first, of_second = kernel.failing(first), kernel.failing(second)
        assert of_first and of_second

        kernel.update(first)
        assert "failed" not in [result.outcome for result in kernel.results(first)], first
        new = of_second - of_first if first.hides(second) else of_second
        assert kernel.failing(second, first) == new, (first, second)
        caught[what] += bool(new)
    assert all(caught[what] >= 3 for what in choices), caught


def test_only_what_is_not_listed_is_shown(kernel):
    kernel.update(Fault(array="dvalue"))
    result = kernel.results(Fault(array="dvalue"), Fault(array="dkey"))[0]
    assert result.message.startswith("dkey differs") and "dvalue" not in result.message


def test_an_update_follows_the_kernel_and_then_changes_nothing(kernel):
    kernel.update(Fault("causal", array="dkey"), Fault("causal", "same-sign", "dvalue"))
    assert kernel.update(Fault("causal", "low-logits", "dkey")) == (1, 2)
    (entry,) = kernel.known
    assert (entry.case, entry.inputs, entry.arrays) == ("masks[causal]", ("low-logits",), ("dkey",))
    assert kernel.update(Fault("causal", "low-logits", "dkey")) == (0, 0)


VERSION_1 = """\
# Ours.
version = 1

[[known]]
suite = "attention[mine]"
case = "masks[causal]"
kinds = ["gradient"]
reason = "see the kernel's list"  # Since the rewrite.

# About another chip.
[[known]]
suite = "attention[mine]"
case = "masks[causal]"
targets = ["h100"]
reason = "elsewhere"
"""


def test_a_file_of_version_1_opens_whole_and_an_update_narrows_it(kernel):
    kernel.path.write_text(VERSION_1)
    fault, elsewhere = Fault("causal", array="dkey"), kernel.known[1]
    assert [result.outcome for result in kernel.results(fault)][1] == "known-failure"

    assert kernel.update(fault) == (1, 1)
    text = kernel.path.read_text()
    assert tomllib.loads(text)["version"] == 2
    assert all(f"# {x}." in text for x in ("Ours", "Since the rewrite", "About another chip"))
    narrowed, kept = kernel.known
    assert (narrowed.arrays, narrowed.reason) == (("dkey",), "see the kernel's list")
    assert kept == elsewhere and kernel.failing(fault, replace(fault, array="dquery"))


def test_an_update_keeps_what_it_could_not_judge(kernel, monkeypatch):
    monkeypatch.setitem(KINDS, "declines", lambda x: throw(Unsupported("not here")))
    kernel.update(Fault("causal", array="dkey"))
    kernel.update(Fault("causal", "same-sign", "dquery", "declines"))
    assert [entry.inputs for entry in kernel.known] == [("same-sign",)]

    kernel.checker.settings = Settings(forward_only=True, diagnose=False)
    assert kernel.update() == (0, 0)


def test_an_entry_for_an_input_that_is_gone_is_stale_and_an_update_drops_it(kernel):
    entry = KnownFailure(case="core[default]", inputs=["S=3001+wide-long-10x3001"], reason="r")
    failures_file.update(kernel.path, {("attention[mine]", entry.case): [entry]})
    assert kernel.results()[0].kinds == ["now-passes"]
    assert kernel.update() == (0, 1)


def test_a_listed_change_of_an_input_leaves_the_values_checked(checked, attend):
    def changing(factor):
        def function(q, k, v):
            output = attend(q, k, v) * q.dtype.type(factor)
            k[...] = 0
            return output

        entry = KnownFailure(case="core[default]", kinds=["changed-input"], reason="r")
        return checked(attention_impl(function, framework="numpy"), known=[entry])["default"]

    assert changing(1).outcome == "known-failure"
    assert (changing(2).outcome, changing(2).kinds) == ("failed", ["values"])


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("ValueError: 12 rows at 0x7f3a in /a/k.py", "ValueError: 1,024 rows at 0x1 in /b/k", True),
        ("ValueError: no\n  at k.py:3 in f: x = g()", "ValueError: no\n  at k.py:9 in f: y", True),
        ("ValueError: no float16", "ValueError: no float32", False),
        ("AssertionError:\n  at k.py:3: assert a", "AssertionError:\n  at k.py:3: assert b", False),
        (
            "Error: at 3:4:\ndef f():\n  x\nNameError",
            "Error: at 3:4:\ndef f():\n  x\nKeyError",
            False,
        ),
        ("RuntimeError: failed with status 3", "RuntimeError: failed with status 700", False),
    ],
    ids=["figures", "moved", "dtype", "bare assert", "last line", "status"],
)
def test_the_stable_part_of_a_message(first, second, alike):
    entry = KnownFailure(case="c", message=Finding("raised", f"raised {first}").gist, reason="r")
    assert entry.excuses(Finding("raised", f"raised {second}")) is alike
