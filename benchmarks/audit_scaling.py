"""What the audit or thinning adds to collection, in CPU time and peak memory, on generated suites.

    python benchmarks/audit_scaling.py [--thin] [--style=pytest|absl|plain|one] [SIZE ...]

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


def one_function(files: int) -> str:
    """A single product with as many cases as so many files."""
    sizes = dict(zip("abcdefg", (2, 2, 5, 5, 5, 5, files), strict=True))
    marks = "".join(f"@pytest.mark.parametrize({k!r}, range({n}))\n" for k, n in sizes.items())
    return f"import pytest\n{marks}def test_it({', '.join(sizes)}): pass\n"


class Meter:
    def __init__(self, trace: bool) -> None:
        self.trace = trace

    def pytest_sessionstart(self) -> None:
        self.start = time.process_time()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        yield  # pytest's own reordering is part of collection.
        self.collected = time.process_time()
        if self.trace:
            tracemalloc.start()

    def pytest_unconfigure(self) -> None:
        audit = time.process_time() - self.collected
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"\n{_PREFIX}", self.collected - self.start, audit, peak)


def measure(what: str, directory: str, thin: bool) -> list[float]:
    Path(directory, "counts.json").unlink(missing_ok=True)
    command = [sys.executable, "-B", str(Path(__file__).resolve()), f"--child={what}"]
    command += ["--thin"] * thin
    output = subprocess.check_output(command, cwd=directory, text=True)
    return [float(word) for word in output.rpartition(_PREFIX)[2].split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[50_000, 150_000, 500_000])
    parser.add_argument("--style", choices=["pytest", "absl", "plain", "one"], default="pytest")
    parser.add_argument("--no-memory", dest="memory", action="store_false")
    parser.add_argument("--thin", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        flags = ["-q", "--attn-audit-baseline=counts.json", "--attn-audit-update"]
        flags = ["-qqq", "--attn-thin", "--collect-only"] if options.thin else flags
        meter = Meter(trace=options.child == "memory")
        raise SystemExit(pytest.main([*flags, "-p", "no:randomly"], plugins=[meter]))
    print("  tests  collect s   ours s  added   ours us/test   ours MB")
    for size in options.sizes:
        files = max(1, size // CASES_PER_FILE)
        with tempfile.TemporaryDirectory() as directory:
            if options.style == "one":
                Path(directory, "test_one.py").write_text(one_function(files))
            for file in range(files * (options.style != "one")):
                Path(directory, f"test_{file}.py").write_text(source(options.style, file))
            collect, audit, _ = measure("time", directory, options.thin)
            memory = measure("memory", directory, options.thin)[-1] if options.memory else 0
        tests = files * CASES_PER_FILE
        print(
            f"{tests:7}  {collect:9.1f}  {audit:7.2f}  {audit / collect:5.1%}  "
            f"{audit / tests * 1e6:13.1f}  {memory:8.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
