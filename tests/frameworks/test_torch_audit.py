"""The audit and thinning on tests that PyTorch's own decorators make."""

import itertools
import json

import pytest

from pytest_attn_conformance import grouped

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # PyTorch's test helpers import it.

SOURCE = """
import torch
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, instantiate_parametrized_tests
from torch.testing._internal.common_utils import parametrize

@instantiate_parametrized_tests
class TestPlain(TestCase):
    @parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
    @parametrize("size", range(5))
    @parametrize("heads", range({}))
    def test_it(self, dtype, size, heads): pass

class TestDevice(TestCase):
    @dtypes(torch.float16, torch.float32)
    @parametrize("a", [1, 2])
    @parametrize("b", [1, 2])
    def test_on(self, device, dtype, a, b): pass

    def test_alone(self, device): pass

instantiate_device_type_tests(TestDevice, globals(), only_for="cpu")
"""


def test_they_are_read_gated_and_thinned(pytester):
    def run(*flags):
        return pytester.runpytest_subprocess("-p", "no:randomly", *flags)

    pytester.makepyfile(test_a=SOURCE.format(4))
    run("--attn-audit-baseline=b.json", "--attn-audit-update").stdout.fnmatch_lines(
        ["*60 *20 *full product*TestPlain::test_it", "*use --attn-thin*", "*8 *4 *CPU::test_on"]
    )
    entry = json.loads((pytester.path / "b.json").read_text())["functions"][
        "test_a.py::TestPlain::test_it"
    ]
    assert entry["parameters"]["dtype"] == ["bfloat16", "float16", "float32"]
    run("--attn-thin").stdout.fnmatch_lines(
        ["2 thinned functions: 2? of 68 cases ran, and cover 59 of 59 pairs"]
    )
    pytester.makepyfile(test_a=SOURCE.format(16))
    result = run("--attn-audit-baseline=b.json", "-oattn_audit_suite_growth=999")
    result.stdout.fnmatch_lines(["FAILED *test_it: 60 -> 240 cases*new values of heads*"])


WRITTEN_OUT = """
import itertools, unittest
from torch.testing._internal.common_utils import TestCase, instantiate_parametrized_tests
from torch.testing._internal.common_utils import decorateIf, parametrize

@instantiate_parametrized_tests
class TestRows(TestCase):
    @parametrize("a,b,c", {})
    def test_table(self, a, b, c): pass

    @decorateIf(unittest.expectedFailure, lambda given: given["a"] == 2)
    @parametrize("a,b,c", itertools.product(range(3), repeat=3))
    def test_product(self, a, b, c): pass
"""


def test_written_rows_and_expected_failures_are_not_thinned(pytester):
    pytester.makepyfile(test_a=WRITTEN_OUT.format(list(itertools.product([0, 1], repeat=3))))
    flags = ("--attn-thin", "--collect-only", "-q", "-p", "no:randomly")
    chosen = pytester.runpytest_subprocess(*flags).stdout.str()
    assert (chosen.count("::test_table"), chosen.count("::test_product_a_2")) == (8, 9)
    assert chosen.count("::test_product") < 27


def test_the_stored_ids_of_grouped_do_not_change():
    @grouped(dtype=[torch.float16, torch.float32])
    def test(dtype): ...

    (mark,) = test.pytestmark
    assert [row.id for row in mark.args[1]] == ["dtype=dtype", "dtype=dtype#2"]
