"""A workload's calls of a NumPy function. It is pasted into scripts, so it stands alone."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...contract.result_types import WrongResult, require_type

Arrays = Mapping[str, np.ndarray]


def observe(
    call: Callable[[dict[str, Any]], dict[str, Any]],
    spec: Mapping[str, Any],
    arrays: Arrays,
    decoy: Arrays,
) -> dict[str, np.ndarray]:
    def fresh(name: str, x: np.ndarray) -> np.ndarray:
        """Contiguous in the layout that the function sees."""
        if name in spec["swapped"]:
            return x.swapaxes(-3, -2).copy().swapaxes(-3, -2)
        return x.copy()

    def called(given: Arrays) -> dict[str, Any]:
        seeds = {name: np.random.default_rng(given[name]) for name in spec["seeds"]}
        return call({**given, **seeds})

    given = {name: fresh(name, x) for name, x in arrays.items()}
    other = {name: fresh(name, x) for name, x in decoy.items()}
    if spec["transform"] == "refilled":
        called(other)
        for name, x in given.items():
            other[name][...] = x
        given = other
    results = called(given)
    if spec["transform"] == "interleaved":
        called(other)

    for name, x in given.items():
        if name not in spec["results"] and x.tobytes() != arrays[name].tobytes():
            raise WrongResult("changed-input", f"the call changes {name}")
    for name, (shape, dtypes) in spec["results"].items():
        if hasattr(results[name], "shape") and not isinstance(results[name], np.ndarray):
            got = type(results[name]).__name__
            raise WrongResult("shape", f"{name} is a {got}, want a NumPy array")
        require_type(name, results[name], tuple(shape), dtypes)
    return {name: np.array(results[name]) for name in spec["results"]}
