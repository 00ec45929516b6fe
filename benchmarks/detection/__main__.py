"""python -m benchmarks.detection faults|mutants|margins [--operator=attention|lstm]"""

import argparse
import importlib
import sys
import time

MODULES = {"faults": "written", "mutants": "mutants", "margins": "margins"}
OPERATORS = ("attention", "lstm")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detection")
    parser.add_argument("measurement", choices=MODULES)
    parser.add_argument("--operator", choices=OPERATORS)
    arguments = parser.parse_args()
    module = importlib.import_module(f"{__package__}.{MODULES[arguments.measurement]}")
    met = [module.measure(name) for name in OPERATORS if arguments.operator in (None, name)]
    print(f"{time.process_time():.0f} s of CPU time")
    return 0 if all(met) else 1


sys.exit(main())
