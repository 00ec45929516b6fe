"""What a run costs, as ratios to a plain loop within this one run. Use an idle machine.

python benchmarks/suite_speed.py [--rounds N] [--only WORD ...]

Time is processor time. The runs take turns, and each figure is the median of the rounds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import NamedTuple

PROGRAMS = 160
TRITON = f"--attn-impl={Path(__file__).resolve().parents[1]}/examples/pytorch/triton_flash.py"
XLA, CLEARED, SMOKE = "--attn-impl=xla", "--cache-clear", "--attn-level=smoke"
# The flags, the package that the run needs, and the aim.
RUNS = {
    "xla, cold": ([XLA, CLEARED], "jax", 0.8),
    "xla, warm": ([XLA], "jax", 0.5),
    "xla, smoke": ([XLA, CLEARED, SMOKE], "jax", 0.12),
    "torch, not compiled": (["--attn-impl=torch", "-knot compile"], "torch", 0.4),
    "Triton example, smoke": ([f"{TRITON}:attention", SMOKE], "triton", 0.4),
    "Triton example": ([f"{TRITON}:attention"], "triton", 3),
    "splash, smoke": (["--attn-impl=splash", CLEARED, SMOKE], "jax", 0.4),
    "splash": (["--attn-impl=splash", CLEARED], "jax", 3),
    "paged reference": (["--paged-impl=reference", CLEARED], "jax", ""),
    "paged, latent": (["--paged-impl=reference-latent", CLEARED], "jax", "1.5 x the above"),
    "paged, top-k": (["--paged-impl=reference-top-k", CLEARED], "jax", ""),
    "linear reference": (["--linear-impl=reference", CLEARED], "jax", "that of xla, cold"),
}


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory."""


def plain_loop() -> None:
    """Small attention programs with gradients, each compiled and run once, with no oracle.

    It uses nothing of the plugin, so that it stays the same when the plan changes.
    """
    import jax
    import numpy as np

    def both_ways(arrays, cotangent, **options):
        def call(arrays):
            return jax.nn.dot_product_attention(**arrays, **options)

        output, backward = jax.vjp(call, arrays)
        return call(arrays), output, backward(cotangent)

    random = np.random.default_rng(0)
    shapes = ((10, 14), (14, 10), (12, 12), (1, 14), (136, 136))
    choices = product((32, 128), ("float32", "bfloat16"), (6, 2), *[(False, True)] * 2, shapes)
    for H, dtype, K, causal, biased, (T, S) in islice(choices, PROGRAMS):
        sizes = {"query": (2, T, 6, H), "key": (2, S, K, H), "value": (2, S, K, H)}
        sizes |= {"bias": (2, 6, T, S)} if biased else {}
        arrays = {name: random.standard_normal(size).astype(dtype) for name, size in sizes.items()}
        program = jax.jit(partial(both_ways, is_causal=causal))
        jax.block_until_ready(program(arrays, arrays["query"]))


def measure(command: list[str], folder: str) -> Cost:
    process = subprocess.Popen([sys.executable, *command], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], help="runs with one of these words")
    parser.add_argument("--plain-loop", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain_loop:
        return plain_loop()
    if options.rounds < 1:
        parser.error("--rounds takes a positive number")

    commands = {"plain loop": [os.path.abspath(__file__), "--plain-loop"]}
    for name, (flags, package, _) in RUNS.items():
        if find_spec(package) and any(word in name for word in options.only):
            commands[name] = ["-m", "pytest", "--attn-only", "-pno:randomly", *flags]
    costs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for _, (name, command) in product(range(options.rounds), commands.items()):
            costs[name].append(cost := measure(command, folder))
            print(f"{name:22} {cost.seconds:6.1f} s {cost.gigabytes:5.2f} GB", flush=True)

    medians = {name: Cost(*map(median, zip(*runs, strict=True))) for name, runs in costs.items()}
    loop = medians.pop("plain loop")
    print("\n| Run | Time | Aim | Peak memory |\n|---|---|---|---|")
    for name, (seconds, gigabytes) in medians.items():
        print(f"| {name} | {seconds / loop.seconds:.2f} | {RUNS[name][2]} | {gigabytes:.2f} GB |")


if __name__ == "__main__":
    main()
