"""Find the exceptions that a function caught, and did not pass on, while it was traced."""

import dis
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import jax

from ....frames import is_ours, library_of
from ..private import is_plumbing, private
from ..simulation import questions
from ..simulation.state import tracing_afresh

_LIBRARIES = {"jax", "jaxlib", "numpy", "ml_dtypes", "absl", "_pytest", *sys.stdlib_module_names}
# Code raises and catches these on the spot to ask a question, not because a kernel failed.
_QUESTIONS = (AttributeError, LookupError)
_JAX = os.path.dirname(jax.__file__) + os.sep
_CUDNN = ("cudnn", "")
"""Stands for each of JAX's functions that asks for cuDNN."""
_MOST_CALLERS = 3

Function = tuple[str, str]
"""Its file and its name."""


@dataclass(frozen=True)
class _Failure:
    """A call that ended in an exception."""

    function: Function
    number: int
    """Among the calls of that function."""
    error: BaseException
    place: str


class Swallowed:
    """Gathered by a debugger's hook."""

    def __init__(self) -> None:
        self.asked = False
        """Whether the function asked about the device."""
        self._caught: dict[str, bool] = {}
        self._pending: dict[FrameType, list[tuple[BaseException, int]]] = {}
        self._calls: Counter[Function] = Counter()
        self._open: dict[FrameType, tuple[Function, int]] = {}
        self._failures: list[_Failure] = []
        self._handling: set[tuple[Function, str]] = set()
        """What was called inside an `except` block, and for which error."""

    def texts(self) -> list[str]:
        return [text for text, question in self._caught.items() if not question] or [*self._caught]

    def refusals(self, backend: str | None, paths: Iterable[Sequence[Function]]) -> list[str]:
        """A line for each call that the kernel's library refused, unless it was made again.

        `paths` led to the kernel's calls, and so show which functions are that library's.
        """
        library, launchers = ({_CUDNN}, {_CUDNN}) if backend == "cudnn" else _library(paths)
        retried = {error for function, error in self._handling if function in launchers}
        outermost = {id(x.error): x for x in self._failures if x.function in library}
        return [
            f"layer {x.number} as traced, {x.place}, swallows {_headline(x.error)}"
            for x in outermost.values()
            if _headline(x.error) not in retried
        ]

    def enter(self, frame: FrameType, event: str, value: Any) -> Any:
        if (function := _function(frame)) is None:
            return None
        if function is _CUDNN and any(f is _CUDNN for f, _ in self._open.values()):
            return None
        self._calls[function] += 1
        self._open[frame] = function, self._calls[function]
        if error := sys.exception():
            self._handling.add((function, _headline(error)))
        frame.f_trace_lines = False
        return self._watch

    def _watch(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "exception" and not isinstance(value[1], StopIteration | GeneratorExit):
            self._pending.setdefault(frame, []).append((value[1], frame.f_lineno))
            # A call with a keyword that the function lacks never gets a frame.
            if value[0] is TypeError and str(value[1]).startswith("dot_product_attention() got"):
                self._calls[_CUDNN] += value[2].tb_next is None
                self._failures.append(_Failure(_CUDNN, self._calls[_CUDNN], value[1], _at(frame)))
        elif event == "return" and frame in self._open:
            seen, call = self._pending.pop(frame, []), self._open.pop(frame)
            if seen and not _is_returning(frame):
                self._failures.append(_Failure(*call, seen.pop()[0], _at(frame.f_back)))
            for error, line in () if _is_library(frame) else seen:
                where = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
                shallow = len(list(traceback.walk_tb(error.__traceback__))) <= 1
                text = f"{_headline(error)} (caught around {where})"
                self._caught[text] = shallow and isinstance(error, _QUESTIONS)
        return self._watch


@contextmanager
def watching() -> Iterator[Swallowed]:
    """Around a trace. No cache serves it, since a cached function catches nothing."""
    found, before, asked = Swallowed(), sys.gettrace(), questions.count()
    with tracing_afresh():
        sys.settrace(found.enter)
        try:
            yield found
        finally:
            sys.settrace(before)
            found.asked = questions.count() != asked


def by_tracing(fn: Callable[..., Any], args: tuple[Any, ...]) -> Swallowed:
    # If it raises this time, what it caught until then is still worth showing.
    with watching() as found, suppress(Exception):
        jax.eval_shape(lambda *arrays: fn(*arrays), *args)
    return found


def _function(frame: FrameType) -> Function | None:
    """None for machinery, which is not watched."""
    module, code = frame.f_globals.get("__name__") or "", frame.f_code
    if not _is_library(frame):
        return code.co_filename, code.co_name
    if library_of(frame) != "jax" or is_plumbing(module):
        return None
    if module.startswith("jax.experimental.pallas"):
        return code.co_filename, code.co_name
    if module.startswith("jax._src.nn"):
        asks = code.co_name == "dot_product_attention"
        return _CUDNN if asks and frame.f_locals.get("implementation") == "cudnn" else None
    return _CUDNN if code.co_name in ("dot_product_attention", "paged_attention", "lstm") else None


def _library(paths: Iterable[Sequence[Function]]) -> tuple[set[Function], set[Function]]:
    """The functions that lead to a launch from within its file, and those that launch."""
    library, launchers = set(), set()
    for path in paths:
        own = [f for f in path if not (f[0].startswith(_JAX + "_src") or is_ours(f[0]))]
        own = [f for f in own if os.path.basename(f[0]) != "contextlib.py"]
        launchers |= set(own[:1])
        library |= {function for function in own if function[0] == own[0][0]}
    return library, launchers


def _at(frame: FrameType | None) -> str:
    """The user's nearest lines, and the scope, which in Flax is the layer's name."""
    lines: list[str] = []
    while frame and len(lines) < _MOST_CALLERS and frame.f_code.co_name != "of_call":
        if not _is_library(frame):
            lines.append(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")
        frame = frame.f_back
    scope = str(private("jax._src.source_info_util", "current_name_stack")())
    return f"in {scope} " * bool(scope) + f"at {' from '.join(lines) or 'a line inside JAX'}"


def _headline(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {message}"


def _is_library(frame: FrameType) -> bool:
    return library_of(frame) in _LIBRARIES or is_ours(frame.f_code.co_filename)


def _is_returning(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "YIELD"))
