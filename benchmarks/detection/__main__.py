"""python -m benchmarks.detection MEASUREMENT [--operator=attention|lstm|paged|variants|linear]"""

import argparse
import importlib
import os
import sys
import time

MODULES = {
    "faults": "written",
    "held-out": "held_out.scoring",
    "mutants": "mutants",
    "margins": "margins",
    "torch": "torch_margins",
}
OPERATORS = ("attention", "lstm", "paged", "variants", "linear")


def measure(measurement, operator):
    if operator in ("variants", "linear"):
        scoring = importlib.import_module(f"{__package__}.{operator}.scoring")
        return measurement not in ("faults", "margins") or getattr(scoring, measurement)()
    if operator != "paged" or measurement in ("torch", "held-out"):
        return importlib.import_module(f"{__package__}.{MODULES[measurement]}").measure(operator)
    paged = importlib.import_module(f"{__package__}.paged")
    return measurement == "mutants" or getattr(paged, measurement)()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection")
    parser.add_argument("measurement", choices=MODULES)
    parser.add_argument("--operator", choices=OPERATORS)
    arguments = parser.parse_args()
    # XLA warns of every sharded operand that it gathers for a callback.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    chosen = [name for name in OPERATORS if arguments.operator in (None, name)]
    if arguments.operator == "paged" and arguments.measurement == "mutants":
        parser.error("there are no mutants of the paged reference")
    met = [measure(arguments.measurement, name) for name in chosen]
    print(f"{time.process_time():.0f} s of CPU time")
    return 0 if all(met) else 1


sys.exit(main())
