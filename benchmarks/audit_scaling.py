"""What the audit adds to collection, in CPU time and peak memory, on generated suites.

    python benchmarks/audit_scaling.py [--style=pytest|absl|plain] [SIZE ...]

Collection and audit are timed in one process, so a busy machine moves them alike. The audit's
share includes writing a baseline and printing its report. Memory is traced in a second process,
because tracing is slow; the resident size would hide the audit in what collection has freed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Generator
from pathlib import Path

import pytest

CASES_PER_FILE = 2_500
_PREFIX = "measured:"


def source(style: str, file: int) -> str:
    """Ten products of 240 cases and 100 plain tests; or plain tests only."""
    if style == "plain":
        return "".join(f"def test_{i}(): pass\n" for i in range(CASES_PER_FILE))
    axes = {"a": [0, 1], "b": [False, True], "c": list("xyz"), "d": [1, 2, 4, 8]}
    axes["e"] = [(file, i) for i in range(5)]
    if style == "pytest":
        marks = "".join(f"@pytest.mark.parametrize({k!r}, {v})\n" for k, v in axes.items())
        products = "".join(f"{marks}def test_p{i}(a, b, c, d, e): pass\n" for i in range(10))
        return f"import pytest\n{products}" + "".join(f"def test_{i}(): pass\n" for i in range(100))
    grid = ", ".join(f"{k}={v}" for k, v in axes.items())
    return (
        "from absl.testing import parameterized\nclass Test(parameterized.TestCase):\n"
        + "".join(
            f"  @parameterized.product({grid})\n  def test_p{i}_(self, a, b, c, d, e): pass\n"
            for i in range(10)
        )
        + "".join(f"  def test_{i}(self): pass\n" for i in range(100))
    )


class Meter:
    def __init__(self, trace: bool) -> None:
        self.trace = trace

    def pytest_sessionstart(self) -> None:
        self.start = time.process_time()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self) -> Generator[None]:
        self.collected = time.process_time()
        if self.trace:
            tracemalloc.start()
        yield

    def pytest_unconfigure(self) -> None:
        audit = time.process_time() - self.collected
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"\n{_PREFIX}", self.collected - self.start, audit, peak)


def measure(what: str, directory: str) -> list[float]:
    Path(directory, "counts.json").unlink(missing_ok=True)
    command = [sys.executable, "-B", str(Path(__file__).resolve()), f"--child={what}"]
    output = subprocess.check_output(command, cwd=directory, text=True)
    return [float(word) for word in output.rpartition(_PREFIX)[2].split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[50_000, 150_000, 500_000])
    parser.add_argument("--style", choices=["pytest", "absl", "plain"], default="pytest")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        flags = ["-q", "--attn-audit-baseline=counts.json", "--attn-audit-update"]
        meter = Meter(trace=options.child == "memory")
        raise SystemExit(pytest.main([*flags, "-p", "no:randomly"], plugins=[meter]))
    print("  tests  collect s  audit s  added  audit us/test  audit MB")
    for size in options.sizes:
        files = max(1, size // CASES_PER_FILE)
        with tempfile.TemporaryDirectory() as directory:
            for file in range(files):
                Path(directory, f"test_{file}.py").write_text(source(options.style, file))
            collect, audit, _ = measure("time", directory)
            memory = measure("memory", directory)[-1]
        tests = files * CASES_PER_FILE
        print(
            f"{tests:7}  {collect:9.1f}  {audit:7.2f}  {audit / collect:5.1%}  "
            f"{audit / tests * 1e6:13.1f}  {memory:8.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
