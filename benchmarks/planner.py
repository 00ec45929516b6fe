"""Rows and CPU time of the planner, with each result checked by the verifier.

python benchmarks/planner.py
"""

import time
from math import prod

from pytest_attn_conformance.planning.covering import cover
from pytest_attn_conformance.planning.verify import coverage

MIXED = [3, 3, 2, 5, 5, 2, 4, 4, 3, 6, 4, 5, 2]
MODELS = [
    (MIXED, 2),
    (MIXED, 3),
    ([3, 2, 3, 3, 2, 2, 2], 2),
    ([3] * 13, 2),
    ([2] * 100, 2),
    ([10] * 60, 2),
    ([100, 100, 50, 50, 10], 2),
    ([3] * 10, 4),
]


def main() -> None:
    print("strength   rows  lower bound  CPU s  levels")
    for levels, strength in MODELS:
        start = time.process_time()
        rows = cover(levels, strength)
        seconds = time.process_time() - start
        checked = coverage(levels, strength, rows)
        if checked.missing or checked.invalid:
            raise SystemExit(f"{levels} is not covered at strength {strength}")
        bound = prod(sorted(levels)[-strength:])
        shown = f"{len(levels)} axes of {levels[0]}" if len(set(levels)) == 1 else levels
        print(f"{strength:8}  {len(rows):5}  {bound:11}  {seconds:5.2f}  {shown}", flush=True)


if __name__ == "__main__":
    main()
