"""How the plugin's own time and memory for one call grow when a size grows tenfold.

OPENBLAS_NUM_THREADS=1 python benchmarks/suite_growth.py

The function costs nothing: it hands back answers that were worked out before. The baseline is the
oracle's own work, the float64 results and gradients of the whole call with no bounds.
"""

import time
import tracemalloc
from types import SimpleNamespace

from pytest_attn_conformance.implementations import reference

from pytest_attn_conformance import attention_impl
from pytest_attn_conformance.core.checker import Checker
from pytest_attn_conformance.core.executor import Observation
from pytest_attn_conformance.core.settings import Settings
from pytest_attn_conformance.library.start import checker_for, operator_named, suite_for
from pytest_attn_conformance.operators.attention.calls import batched
from pytest_attn_conformance.operators.attention.oracle import answers, solve

USUAL = {"B": 2, "T": 136, "S": 136, "N": 6, "K": 2, "H": 64}
GROWN = ("B", "T", "S", "TS", "NK", "H")


def cost(work):
    """The least processor time of three runs, and the peak of memory."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def costs(sizes):
    """As one of a user's own shapes, which are judged whole as far as the memory limit allows."""
    function = attention_impl(reference.attention, shapes=[sizes | {"options": "bfloat16+causal"}])
    settings = Settings(diagnose=False)
    base = checker_for(suite_for(operator_named("attention"), "", function, settings), settings)
    (case,) = filter(base.suite.given_sizes, base.suite.plan.cases)
    (call,) = base.workload(case).calls
    arrays, cotangent = batched(call)

    def oracle():
        return answers(solve(arrays, call.options, cotangent, call.reading), arrays, True)

    right = {name: x.astype("bfloat16") for name, x in oracle().items()}
    results = {"output": right["output"]}
    gradients = {name: right[name] for name in ("dquery", "dkey", "dvalue")}
    observation = Observation(results, results, gradients)
    program = SimpleNamespace(slow=False, matmul_roundoff=0.0, run=lambda workload: observation)
    executor = SimpleNamespace(evidence=base.evidence, prepare=lambda *_: program)
    executor.device_works = lambda: True
    checker = Checker(base.suite, executor, base.settings)
    assert checker.verdict(case).passed
    return *cost(lambda: checker.verdict(case)), *cost(oracle)


def main():
    usual = costs(USUAL)
    print("| Tenfold | Time | Memory | The oracle's time | Its memory |\n|---|---|---|---|---|")
    for letters in GROWN:
        grown = costs({a: n * 10 if a in letters else n for a, n in USUAL.items()})
        factors = (f"{after / before:.1f}" for before, after in zip(usual, grown, strict=True))
        print(f"| {' and '.join(letters)} | {' | '.join(factors)} |")


if __name__ == "__main__":
    main()
