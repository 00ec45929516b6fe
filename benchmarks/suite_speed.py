"""What a run costs in time and memory, as ratios within this one run. Use an idle machine.

python benchmarks/suite_speed.py [--rounds N] [--no-thorough] [--only-start-up]

The runs that are compared take turns, and each figure is the median of the rounds.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

XLA, CLEARED = "--attn-impl=xla", "--cache-clear"
EACH_ROUND = {
    "cold": [XLA, CLEARED],
    "warm": [XLA],
    "smoke": [XLA, CLEARED, "--attn-level=smoke"],
}
MODES = {"": [], ", -n auto": ["-nauto"]}
ONCE = {
    "cudnn": ["--attn-impl=cudnn", CLEARED],
    "paged": ["--paged-impl=reference", CLEARED],
    "torch": ["--attn-impl=torch", "-knot compile"],
    "splash": ["--attn-impl=splash", CLEARED],
    "thorough": [XLA, CLEARED, "--attn-level=thorough"],
}


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory of the largest process."""
    cases: int = 0


def plain_loop() -> None:
    """The baseline: one program per case of the same plan, compiled and run, with no oracle."""
    import jax

    from pytest_attn_conformance.core.settings import Settings
    from pytest_attn_conformance.frameworks.jax import executor
    from pytest_attn_conformance.frameworks.jax.placement import Placement
    from pytest_attn_conformance.library import loading, start

    function = loading.load("attention", "xla", [])
    suite = start.suite_for(start.operator_named("attention"), "xla", function, Settings())
    checker = start.checker_for(suite, Settings())
    placement = Placement(checker.evidence)
    for workload in map(checker.workload, suite.plan.cases):
        program = jax.jit(executor.transformed(function, workload))
        with placement.entered(workload):
            jax.block_until_ready(program(*placement.arguments(workload)))


def measure(command: list[str], folder: Path, env: dict[str, str] | None = None) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def run_suite(folder: Path, flags: list[str]) -> Cost:
    command = [sys.executable, "-m", "pytest", "--attn-only", "--attn-report=report.json", *flags]
    cost = measure(command, folder)
    (suite,) = json.loads((folder / "report.json").read_text())["suites"]
    return cost._replace(cases=len(suite["cases"]))


def suites(folder: Path, options: argparse.Namespace) -> dict[str, float]:
    costs: dict[str, list[Cost]] = defaultdict(list)

    def record(name: str, cost: Cost) -> None:
        costs[name].append(cost)
        cases = f"{cost.cases} cases" if cost.cases else ""
        print(f"{name:15} {cost.seconds:6.1f} s {cost.gigabytes:5.2f} GB  {cases}", flush=True)

    loop = [sys.executable, os.path.abspath(__file__), "--plain-loop"]
    for _ in range(options.rounds):
        record("plain loop", measure(loop, folder))
        for mode, more in MODES.items():
            for name, flags in EACH_ROUND.items():
                record(name + mode, run_suite(folder, flags + more))
    for name, flags in ONCE.items():
        if not (name == "thorough" and options.no_thorough) and (
            name != "torch" or find_spec(name)
        ):
            record(name, run_suite(folder, flags))

    ratios = {}
    cost = {name: Cost(*map(median, zip(*runs, strict=True))) for name, runs in costs.items()}
    for mode in MODES:
        for name, base in (("cold", "plain loop"), ("warm", "cold"), ("smoke", "cold")):
            against = cost[base + mode * (base == "cold")]
            ratios[f"{name} / {base}{mode}"] = cost[name + mode].seconds / against.seconds
    cold, cudnn = cost["cold"], cost["cudnn"]
    ratios["cudnn / xla, per case"] = (cudnn.seconds / cudnn.cases) / (cold.seconds / cold.cases)
    ratios["paged / xla"] = cost["paged"].seconds / cold.seconds
    if "torch" in cost:
        ratios["torch, not compiled / xla"] = cost["torch"].seconds / cold.seconds
    if "thorough" in cost:
        ratios["memory, thorough / standard"] = cost["thorough"].gigabytes / cold.gigabytes
    return ratios


def twin(folder: Path, with_plugin: bool) -> str:
    """The Python of an environment that links to this one's packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if with_plugin or "pytest_attn_conformance" not in entry.name:
            (site / entry.name).symlink_to(entry)
    return str(folder / "bin" / "python")


def start_up(folder: Path, repeats: int = 300) -> dict[str, float]:
    """Medians of paired runs of one empty test, in random order."""
    installed, absent = (twin(folder / str(present), present) for present in (True, False))
    tests = folder / "tests"
    tests.mkdir()
    (tests / "test_empty.py").write_text("def test_empty(): pass")
    run = ["-m", "pytest", "-q"]
    commands = {
        "loaded": [installed, *run],
        "blocked": [installed, *run, "-p", "no:pytest_attn_conformance.plugin"],
        "not installed": [absent, *run],
        "loaded again": [installed, *run],  # The noise of the method.
    }
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    order, rounds = random.Random(0), []
    for _ in range(repeats):
        names = order.sample(list(commands), len(commands))
        rounds.append({name: measure(commands[name], tests, env).seconds for name in names})
    print(f"start-up, not installed: {1e3 * median(r['not installed'] for r in rounds):.0f} ms")
    return {
        f"start-up, loaded / {other}": median(r["loaded"] / r[other] for r in rounds)
        for other in list(commands)[1:]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-thorough", action="store_true")
    parser.add_argument("--only-start-up", action="store_true")
    parser.add_argument("--plain-loop", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain_loop:
        return plain_loop()
    if options.rounds < 1:
        parser.error("--rounds takes a positive number")

    with tempfile.TemporaryDirectory() as folder:
        ratios = {} if options.only_start_up else suites(Path(folder), options)
        ratios |= start_up(Path(folder))
    for name, ratio in ratios.items():
        print(f"{name:36} {ratio:.3f}")


if __name__ == "__main__":
    main()
