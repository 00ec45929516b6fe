"""The memory case: on the CPU's compiler every day, and on the real ones under `.ci/compilers`."""

import os
from functools import partial

import jax
import pytest

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.checker import Checker
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.frameworks.jax.evidence import resolve
from pytest_attn_conformance.frameworks.jax.executor import JaxExecutor
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for

QUADRATIC = "temporary memory grows as length ** 2.0"


def memory_case(function):
    declared = attention_impl(function, backend="cudnn", dtypes=["bfloat16"], seq_multiple=2)
    built = suite_for(operator_named("attention"), "mine", declared, Settings())
    return built, next(case for case in built.plan.cases if case.has("memory"))


def test_a_t_by_s_matrix_fails_and_linear_temporaries_pass():
    def findings(function):
        built, case = memory_case(function)
        on_the_cpu = JaxExecutor(built.function, resolve(None, None, None))
        return Checker(built, on_the_cpu, Settings()).verdict(case).findings

    (finding,) = findings(jax.nn.dot_product_attention)
    assert finding.text.startswith(QUADRATIC)
    assert findings(lambda q, k, v: q * (k * v).mean(1, keepdims=True)) == []


def test_a_simulation_does_not_pass_it(monkeypatch):
    monkeypatch.setenv("ATTN_NO_COMPILER", "1")
    built, case = memory_case(jax.nn.dot_product_attention)
    assert (
        "needs compiled or device evidence"
        in checker_for(built, Settings()).verdict(case).unsupported
    )


@pytest.mark.skipif(
    os.environ.get("ATTN_TEST_COMPILER") != "gpu", reason="run by `.ci/compilers gpu`"
)
@pytest.mark.parametrize(("implementation", "texts"), [("cudnn", []), ("xla", [QUADRATIC])])
def test_on_the_gpu_compiler(implementation, texts):
    built, case = memory_case(partial(jax.nn.dot_product_attention, implementation=implementation))
    verdict = checker_for(built, Settings(require="compiled")).verdict(case)
    assert verdict.unsupported is None
    assert [finding.text.partition(":")[0] for finding in verdict.findings] == texts
