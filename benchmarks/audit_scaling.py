"""What the audit adds to collection, in CPU time and peak memory, on generated suites.

    python benchmarks/audit_scaling.py [--style=pytest|absl|plain] [SIZE ...]

Both figures come from one process, before and after the audit, so a busy machine moves them
alike. The audit's share includes writing a baseline and printing its report.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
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
    def __init__(self) -> None:
        self.marks: list[tuple[float, float]] = []

    def mark(self) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.marks.append((time.process_time(), peak / (1e6 if sys.platform == "darwin" else 1e3)))

    def pytest_sessionstart(self) -> None:
        self.mark()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_finish(self) -> Generator[None]:
        self.mark()
        yield

    def pytest_unconfigure(self) -> None:
        self.mark()


def measure() -> None:
    meter = Meter()
    status = pytest.main(
        ["-q", "-p", "no:randomly", "--attn-audit-baseline=counts.json", "--attn-audit-update"],
        plugins=[meter],
    )
    if status:
        raise SystemExit(status)
    (start, _), (collected, before), (end, after) = meter.marks
    print(f"\n{_PREFIX}", collected - start, end - collected, before, after - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[50_000, 150_000, 500_000])
    parser.add_argument("--style", choices=["pytest", "absl", "plain"], default="pytest")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure()
    print("  tests  collect s  audit s  added  audit us/test  collect MB  audit MB")
    for size in options.sizes:
        files = max(1, size // CASES_PER_FILE)
        with tempfile.TemporaryDirectory() as directory:
            for file in range(files):
                Path(directory, f"test_{file}.py").write_text(source(options.style, file))
            command = [sys.executable, str(Path(__file__).resolve()), "--measure"]
            output = subprocess.check_output(command, cwd=directory, text=True)
        collect, audit, memory, extra = map(float, output.rpartition(_PREFIX)[2].split())
        tests = files * CASES_PER_FILE
        print(
            f"{tests:7}  {collect:9.1f}  {audit:7.2f}  {audit / collect:5.1%}  "
            f"{audit / tests * 1e6:13.1f}  {memory:10.0f}  {extra:8.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
