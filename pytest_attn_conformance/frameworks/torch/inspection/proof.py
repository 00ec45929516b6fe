"""The proof that one of PyTorch's fused kernels computes a case's results."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch.nn.attention import SDPBackend, sdpa_kernel

from ....targets import FUSED, kernel_label
from ...calls import MATERIAL, MATH, UNUSED, FusedCall, KernelReport, changes, listed
from . import launches
from .probes import probing

Parts = Mapping[str, Mapping[str, np.ndarray]]
_SDPA = {
    "flash": [SDPBackend.FLASH_ATTENTION],
    "efficient": [SDPBackend.EFFICIENT_ATTENTION],
    "cudnn": [SDPBackend.CUDNN_ATTENTION],
}
_SDPA[FUSED] = [backend for each in _SDPA.values() for backend in each]


def check(
    run: Callable[[], Mapping[str, Parts]], backend: str, head_dims: Sequence[int] = ()
) -> KernelReport:
    """`run()` gives, for each direction, the labelled arrays that such a kernel has to compute."""

    def probed(spoiled: Sequence[FusedCall]) -> tuple[Mapping[str, Parts], list[FusedCall]]:
        def spoil(number: int, call: FusedCall) -> bool:
            return call in spoiled

        with probing(spoil) as executions, ExitStack() as stack:
            if backend in (FUSED, "triton"):
                stack.enter_context(launches.probing(executions, spoil, head_dims))
            return run(), [execution.call for execution in executions]

    def moved_by(spoiled: list[FusedCall], direction: str) -> list[str]:
        parts = outputs[direction]
        altered = probed(spoiled)[0][direction] if spoiled else parts
        return [x for x in parts if max(moves(_floats(parts[x]), _floats(altered[x]))) >= MATERIAL]

    kernel, faults = kernel_label(backend), []
    outputs, calls = probed([])
    for direction, parts in outputs.items():
        made = [call for call in calls if call.direction == direction]
        on = [call for call in made if call.belongs_to(backend)]
        moved = moved_by(on, direction)
        if missed := [label for label in parts if label not in moved]:
            faults.append(f"no {direction} {kernel} kernel computes {' or '.join(missed)}")
        # A Triton kernel may do anything, such as copy what PyTorch has computed.
        doubtful = not missed and all(call.backend == "triton" for call in on)
        if doubtful and (shared := moved_by([call for call in made if call not in on], direction)):
            faults.append(f"PyTorch does the {direction} work of {' and '.join(shared)}")
        if missed == list(parts):
            calls = [replace(call, status=UNUSED) if call in on else call for call in calls]
    if not any(call.belongs_to(backend) for call in calls):
        faults = [f"it makes no call of a {kernel} kernel"]
        calls = [call for call in calls if call.backend != MATH]
    labels = ", ".join(label for parts in outputs.values() for label in parts)
    summary = faults or [f"{kernel} computes {labels}"]
    return explain(not faults, summary, calls, reasons(run, backend) if faults else [], backend)


def explain(
    ok: bool, summary: list[str], calls: Iterable[FusedCall], why: list[str], backend: str
) -> KernelReport:
    sites = by_site(calls)
    # Another backend's kernel is part of the explanation, but does not count.
    lines = [*listed(sites), *why]
    own = tuple(call for call in sites if call.belongs_to(backend))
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
