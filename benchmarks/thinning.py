"""What --attn-thin saves and misses on another repository's suite. Run it in a copy of that.

    python thinning.py PACKAGE [--mutate FILE.py] [--faults N] -- PYTEST_ARGUMENTS

It needs coverage. With --mutate it changes that file in place for each fault, and restores it.
"""

import argparse
import ast
import json
import random
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from xml.etree import ElementTree

SAMPLES = 1000
mutants = runpy.run_path(str(Path(__file__).with_name("detection") / "mutation.py"))["mutants"]


def run(folder, arguments, prefix=(), timeout=None):
    """The cases that ran, those of them that failed, and the seconds that it all took."""
    junit, start = folder / "run.xml", time.perf_counter()
    flags = ["-q", "--tb=no", "-p", "no:randomly", "-p", "no:cacheprovider", f"--junitxml={junit}"]
    command = [sys.executable, "-B", *prefix, "-m", "pytest", *flags, *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, timeout=timeout)
    seconds, ran, failed = time.perf_counter() - start, set(), set()
    for case in ElementTree.parse(junit).iter("testcase"):
        name, tags = (case.get("classname"), case.get("name")), {child.tag for child in case}
        ran |= {name} if "skipped" not in tags else set()
        failed |= {name} if tags & {"failure", "error"} else set()
    return ran, failed, seconds


def covered(folder, package, arguments):
    """One run under coverage, and the lines that it executed in each file outside the tests."""
    data = f"--data-file={folder / 'data'}"
    result = run(folder, arguments, ["-m", "coverage", "run", data, f"--include=*/{package}/*"])
    report = [
        sys.executable,
        "-m",
        "coverage",
        "json",
        "-qi",
        data,
        "-o",
        str(folder / "lines.json"),
    ]
    subprocess.run([*report, "--omit=*/tests/*,*/test/*"], check=True)
    files = json.loads((folder / "lines.json").read_text())["files"]
    return *result, {Path(n).resolve(): set(f["executed_lines"]) for n, f in files.items()}


def faults(folder, options, full, thinned, seconds, lines):
    """Each fault meets the full suite once. A subset catches it if it holds a case that failed."""
    source, rng, catches = options.mutate.read_text(), random.Random(0), []
    reached = [m for m in mutants(source) if int(m.name.partition(":")[0]) in lines]
    try:
        for mutant in rng.sample(reached, len(reached)):
            options.mutate.write_text(ast.unparse(mutant.tree))
            try:
                ran, failed, _ = run(folder, options.arguments, timeout=5 * seconds)
            except subprocess.TimeoutExpired:
                continue
            if ran == full and failed:  # Else it is harmless, or breaks the import.
                catches.append(failed)
                print(
                    f"{len(failed):5} fail, {len(failed & thinned):4} thinned: {mutant.name[:90]}"
                )
            if len(catches) == options.faults:
                break
    finally:
        options.mutate.write_text(source)
    samples = [set(rng.sample(sorted(full), len(thinned))) for _ in range(SAMPLES)]
    counts = [sum(bool(failed & some) for failed in catches) for some in (thinned, *samples)]
    print(f"of {len(catches)} faults, the thinned run catches {counts[0]}", end="; ")
    print(f"a random sample of its size {mean(counts[1:]):.1f} (at least {min(counts[1:])})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package")
    parser.add_argument("--mutate", type=Path)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, runs = Path(scratch), []
        for name, flags in (("full", []), ("thinned", ["--attn-thin"])):
            runs.append(covered(folder, options.package, [*options.arguments, *flags]))
            ran, failed, seconds, lines = runs[-1]
            count = sum(map(len, lines.values()))
            print(
                f"{name}: {len(ran):,} ran, {len(failed)} failed, {seconds:.0f} s, {count:,} lines"
            )
        if options.mutate:
            (full, failed, seconds, lines), (thinned, *_) = runs
            if failed:
                sys.exit("faults need a suite that passes")
            faults(folder, options, full, thinned, seconds, lines[options.mutate.resolve()])


if __name__ == "__main__":
    main()
