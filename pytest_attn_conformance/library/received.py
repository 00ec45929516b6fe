"""A call as the function receives it: its own names, its own layout, and each array's strides."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from ..core.decorating import signature_of
from ..core.executor import Executor
from ..core.framework import Request
from ..core.settings import Settings
from ..core.suite import Suite
from ..core.workload import DECOYED, Workload
from ..errors import Unsupported, abridged

WIDTH, SHOWN_INTEGERS = 100, 12


class Received:
    """It has a workload run on a stand-in, so that the function itself gets no further call."""

    def __init__(self, suite: Suite, settings: Settings) -> None:
        self._suite, self._settings = suite, settings
        self._calls: list[str] = []

    def __call__(self, workload: Workload) -> str | None:
        # These pass what a plain call does, but not in their first call, or not as plain arrays.
        if workload.transform in DECOYED or workload.transform.startswith("compile"):
            workload = replace(workload, transform="eager")
        self._calls = []
        with suppress(Unsupported):
            self._executor.prepare(workload, False, False).run(workload)
        return next(iter(self._calls), None)

    @cached_property
    def _executor(self) -> Executor:
        suite = self._suite
        stand_in = suite.implementation.adapt(self._note)
        request = Request(stand_in, suite.operator, suite.backend, suite.target, self._settings)
        return suite.framework.start(request)

    def _note(self, *operands: Any, **keywords: Any) -> None:
        signature = signature_of(self._suite.implementation.original)
        parameters = signature.parameters.values() if signature else ()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        # One that is written in C, or takes `*args`, goes by the contract's names.
        names += (*self._suite.declaration.positional, "argument")[len(names) :]
        self._calls.append(_spelt({**dict(zip(names, operands, strict=False)), **keywords}))
        raise Unsupported


def _spelt(arguments: Mapping[str, Any]) -> str:
    parts = [f"{name}={_shown(x)}" for name, x in arguments.items()]
    lines = [parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) < WIDTH:
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return ",\n".join(lines)


def _shown(value: Any) -> str:
    if hasattr(value, "shape") and not isinstance(value, type) and hasattr(value, "dtype"):
        return _array(value)
    if isinstance(value, tuple | list) and any(hasattr(x, "shape") for x in value):
        return f"({', '.join(map(_shown, value))})"
    if isinstance(value, SimpleNamespace):
        return f"<{', '.join(f'{name}={_shown(x)}' for name, x in vars(value).items())}>"
    text = repr(value)
    return f"<{type(value).__name__}>" if " at 0x" in text else abridged(text, WIDTH)


def _array(x: Any) -> str:
    dtype, shape = str(x.dtype).rpartition(".")[2], list(x.shape)
    text = f"{dtype}{shape}"
    if hasattr(x, "is_contiguous") and not x.is_contiguous():
        text += f" with strides {tuple(x.stride())}"
    if dtype.startswith("int") and len(shape) == 1 and shape[0] <= SHOWN_INTEGERS:
        with suppress(Exception):  # One that is traced or mapped has no values.
            text += f" holding {x.tolist()}"
    return text
