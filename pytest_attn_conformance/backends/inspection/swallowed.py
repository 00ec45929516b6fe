"""Find the exceptions that a function caught, and did not pass on, while it was traced."""

import dis
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

import jax

from ...frames import is_ours, library_of
from ..simulation.state import tracing_afresh

_LIBRARIES = {"jax", "jaxlib", "numpy", "ml_dtypes", "absl", "_pytest", *sys.stdlib_module_names}
# Code raises and catches these on the spot to ask a question, not because a kernel failed.
_QUESTIONS = (AttributeError, LookupError)


def _is_library(frame: FrameType) -> bool:
    return library_of(frame) in _LIBRARIES or is_ours(frame.f_code.co_filename)


def _is_returning(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "YIELD"))


def swallowed_exceptions(fn: Callable[..., Any], args: tuple[Any, ...]) -> list[str]:
    """Trace `fn` once more under a debugger's hook, which is too slow for every call."""
    pending: dict[FrameType, list[tuple[BaseException, int]]] = {}
    found: dict[str, bool] = {}

    def watch(frame: FrameType, event: str, value: Any) -> Any:
        if event == "exception" and not isinstance(value[1], StopIteration | GeneratorExit):
            pending.setdefault(frame, []).append((value[1], frame.f_lineno))
        elif event == "return":
            seen = pending.pop(frame, [])
            for error, line in seen if _is_returning(frame) else seen[:-1]:
                message = str(error).strip().partition("\n")[0][:300]
                where = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
                shallow = len(list(traceback.walk_tb(error.__traceback__))) <= 1
                text = f"{type(error).__name__}: {message} (caught around {where})"
                found[text] = shallow and isinstance(error, _QUESTIONS)
        return watch

    def enter(frame: FrameType, event: str, value: Any) -> Any:
        if _is_library(frame):
            return None
        frame.f_trace_lines = False
        return watch

    before = sys.gettrace()
    # If it raises this time, what it caught until then is still worth showing.
    with tracing_afresh(), suppress(Exception):
        sys.settrace(enter)
        try:
            jax.eval_shape(lambda *arrays: fn(*arrays), *args)
        finally:
            sys.settrace(before)
    return [text for text, question in found.items() if not question] or list(found)
