"""What a run costs in time and memory, as ratios within this one run. Use an idle machine.

python benchmarks/suite_speed.py [--no-thorough]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median


def plain_loop() -> None:
    """The baseline: one program per case of the same plan, compiled and run, with no oracle."""
    import jax

    from pytest_attn_conformance.operators import REGISTRATIONS
    from pytest_attn_conformance.running import loading, suite
    from pytest_attn_conformance.running.programs import Programs
    from pytest_attn_conformance.running.runner import Runner
    from pytest_attn_conformance.settings import Settings

    function = loading.load(REGISTRATIONS[0], "xla", [])
    runner = Runner(suite.build(REGISTRATIONS[0], "xla", function, Settings()), Settings())
    programs = Programs(runner.suite, runner.evidence, None)
    for case in runner.suite.plan.cases:
        problem = runner.pose(case)
        jax.block_until_ready(jax.jit(programs.function(problem))(*programs.arguments(problem)))


def measure(command: list[str], folder: str) -> tuple[float, float]:
    """Wall seconds, and peak resident memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *command], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def run_suite(name: str, folder: str, *flags: str) -> tuple[float, float, int]:
    command = ["-m", "pytest", "--attn-only", "--attn-report=report.json", *flags]
    seconds, memory = measure(command, folder)
    cases = len(json.loads(Path(folder, "report.json").read_text())["suites"][0]["cases"])
    print(f"{name:10} {cases:4} cases {seconds:7.1f} s {memory:5.2f} GB", flush=True)
    return seconds, memory, cases


def start_up(folder: str, repeats: int = 40) -> float:
    """The median of paired runs of one empty test, with the plugin and with it blocked."""
    Path(folder, "test_empty.py").write_text("def test_empty(): pass")
    command = ["-m", "pytest", "-q"]
    blocked = [*command, "-p", "no:pytest_attn_conformance.plugin"]
    return median(measure(command, folder)[0] / measure(blocked, folder)[0] for _ in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-thorough", action="store_true")
    parser.add_argument("--plain-loop", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain_loop:
        return plain_loop()

    with tempfile.TemporaryDirectory() as folder:
        xla, cleared = "--attn-impl=xla", "--cache-clear"
        plain, _ = measure([os.path.abspath(__file__), "--plain-loop"], folder)
        print(f"{'plain loop':21} {plain:7.1f} s", flush=True)
        cold, memory, cases = run_suite("cold", folder, xla, cleared)
        warm, _, _ = run_suite("warm", folder, xla)
        smoke, _, _ = run_suite("smoke", folder, xla, cleared, "--attn-level=smoke")
        cudnn, _, cudnn_cases = run_suite("cudnn", folder, "--attn-impl=cudnn", cleared)
        ratios = {
            "cold / plain loop": cold / plain,
            "warm / cold": warm / cold,
            "smoke / standard": smoke / cold,
            "cudnn / xla, per case": (cudnn / cudnn_cases) / (cold / cases),
            "start-up, with / without the plugin": start_up(folder),
        }
        for name, ratio in ratios.items():
            print(f"{name:36} {ratio:.3f}", flush=True)
        if not options.no_thorough:
            _, most, _ = run_suite("thorough", folder, xla, cleared, "--attn-level=thorough")
            print(f"{'memory, thorough / standard':36} {most / memory:.3f}")


if __name__ == "__main__":
    main()
