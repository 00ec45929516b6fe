"""The proof that one of PyTorch's fused kernels computes a case's results."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch.nn.attention import SDPBackend, sdpa_kernel

from ....targets import kernel_label
from ...calls import MATERIAL, UNUSED, FusedCall, KernelReport, changes, listed
from .probes import probing

_SDPA = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def check(
    run: Callable[[], Mapping[str, Mapping[str, Mapping[str, np.ndarray]]]], backend: str
) -> KernelReport:
    """`run()` gives, for each direction, the labelled arrays that such a kernel has to compute."""
    kernel = kernel_label(backend)
    with probing() as executions:
        outputs = run()
    calls, faults = [execution.call for execution in executions], []
    for direction, parts in outputs.items():
        on = [call for call in calls if (call.backend, call.direction) == (backend, direction)]
        with probing(lambda _, call: call in on):  # noqa: B023
            spoiled = run()[direction] if on else parts
        missed = [
            label
            for label in parts
            if max(moves(_floats(parts[label]), _floats(spoiled[label]))) < MATERIAL
        ]
        if missed:
            faults.append(f"no {direction} {kernel} kernel computes {' or '.join(missed)}")
        if missed == list(parts):
            calls = [replace(call, status=UNUSED) if call in on else call for call in calls]
    if not any(call.backend == backend for call in calls):
        faults = [f"it makes no call of a {kernel} kernel"]
    labels = ", ".join(label for parts in outputs.values() for label in parts)
    summary = faults or [f"{kernel} computes {labels}"]
    return explain(not faults, summary, calls, reasons(run, backend) if faults else [], backend)


def explain(
    ok: bool, summary: list[str], calls: Iterable[FusedCall], why: list[str], backend: str
) -> KernelReport:
    sites = by_site(calls)
    # Another backend's kernel is part of the explanation, but does not count.
    lines = [*listed(sites), *why]
    own = tuple(call for call in sites if call.backend == backend)
    return KernelReport(ok, "\n".join([*summary, *(f"  {line}" for line in lines)]), own)


def by_site(calls: Iterable[FusedCall]) -> list[FusedCall]:
    return [replace(call, runs=runs) for call, runs in Counter(calls).items()]


def moves(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> list[float]:
    """As `changes`, but an array has also moved if a probe made one of its elements finite."""
    mended = ((np.isfinite(b) & ~np.isfinite(a)).any() for a, b in zip(before, after, strict=True))
    return [np.inf if m else x for m, x in zip(mended, changes(before, after), strict=True)]


def reasons(run: Callable[[], Any], backend: str) -> list[str]:
    """Allowed only this backend, PyTorch warns of each reason that it has against it."""
    if backend not in _SDPA:
        return []
    with warnings.catch_warnings(record=True) as caught, sdpa_kernel(_SDPA[backend]):
        warnings.simplefilter("always")
        with suppress(Exception):
            run()
    texts = [str(warning.message) for warning in caught if "sdp_utils" in str(warning.message)]
    whole = (text.partition(" (Triggered internally")[0] for text in texts)
    told = (text for text in whole if not text.endswith(("because:", "runtime disabled.")))
    return [f"PyTorch says: {text}" for text in dict.fromkeys(told)]


def _floats(arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    return [x.astype(np.float64) for x in arrays.values()]
