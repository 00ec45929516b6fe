"""What the checks of memory add to a standard run, as a ratio to the same run without them.

python benchmarks/memory_checks.py [WORD ...]

Each run is a process of its own, and time is processor time. The two of a pair run side by side.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from suite_speed import measure

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "pytorch" / "triton_flash.py"
# The function, and the package that it needs.
RUNS = {
    "xla": ("xla", "jax"),
    "torch, not compiled": ("torch", "torch"),
    "Triton example": (f"{EXAMPLE}:attention", "triton"),
}


def run(name: str, checked: bool) -> None:
    from pytest_attn_conformance import attention_impl, check
    from pytest_attn_conformance.library import loading, start

    spec, package = RUNS[name]
    function, eager = loading.load("attention", spec, [Path.cwd()]), package != "jax"
    left_out = [*start.operator_named("attention").declared_on(function).get("unsupported", ())]
    left_out += ["compile"] * eager
    if not checked:
        left_out += ["nan-neighbour", "repeated", *["strides-far"] * eager]
    if eager and not checked:
        from pytest_attn_conformance.frameworks.eager.bands import Bands
        from pytest_attn_conformance.frameworks.torch import addresses

        Bands.around = lambda self, name, x: x
        addresses.Addresses.tag = lambda self, tensor: 0
        addresses.checking = lambda builder, checked: {}
    result = check(attention_impl(function, unsupported=left_out))
    sys.exit(None if result.ok else str(result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only the runs with one of these")
    parser.add_argument("--run", choices=["with", "without"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run(options.words[0], options.run == "with")

    print("| Run | Time | Peak memory, without | With |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        for name, (_, package) in RUNS.items():
            if find_spec(package) and any(word in name for word in options.words):
                pair = ([os.path.abspath(__file__), name, "--run", x] for x in ("without", "with"))
                plain, checked = pool.map(measure, pair, [folder] * 2)
                ratio, memory = (
                    checked.seconds / plain.seconds,
                    (plain.gigabytes, checked.gigabytes),
                )
                print(
                    f"| {name} | {ratio:.2f} | {memory[0]:.2f} GB | {memory[1]:.2f} GB |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
