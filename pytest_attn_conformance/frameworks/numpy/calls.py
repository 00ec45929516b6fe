"""A workload's calls of a NumPy function. It is pasted into scripts, so it stands alone."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...core.calling import Calling, Transformation
from ...core.result_types import WrongResult, require_usable
from ..eager.bands import Bands
from ..eager.seen import Seen

Arrays = Mapping[str, np.ndarray]


def observe(
    call: Callable[..., dict[str, Any]],
    transform: Transformation,
    calling: Calling,
    other_options: Mapping[str, float],
    arrays: Arrays,
    decoy: Arrays,
    seen: Seen,
) -> None:
    bands = Bands()

    def fresh(group: Arrays) -> dict[str, np.ndarray]:
        """Contiguous, in the function's own layout."""
        return {name: bands.around(name, x) for name, x in calling.swap(group).items()}

    def called(given: Arrays, **options: Any) -> dict[str, Any]:
        seeds = {name: np.random.default_rng(int(given[name])) for name in transform.seeds}
        with bands.taking():
            return call({**given, **seeds}, **options)

    before, given, other = calling.swap(arrays), fresh(arrays), fresh(decoy)
    if transform.name == "refilled":
        called(other)
        for name, x in given.items():
            other[name][...] = x
        given = other
    results = called(given)
    if transform.name == "interleaved":
        with seen.going_on():
            called(other, **other_options)

    seen.faults += [("out-of-bounds", f"the call {text}") for text in bands.overruns()]
    for name, x in given.items():
        same = (x.shape, x.tobytes()) == (before[name].shape, before[name].tobytes())
        if not (same or name in transform.results):
            seen.faults.append(("changed-input", f"the call changes {name}"))
    for name, (shape, dtypes) in transform.results.items():
        if hasattr(results[name], "shape") and not isinstance(results[name], np.ndarray):
            got = type(results[name]).__name__
            raise WrongResult("shape", f"{name} is a {got}, want a NumPy array")
        require_usable(name, results[name], tuple(shape), dtypes, False, calling.swapped_in(name))
    seen.plain = {name: np.array(x) for name, x in results.items() if x is not None}
