"""Records the way that Python goes through a function's code, instruction by instruction."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from os.path import basename
from types import CodeType, FrameType
from typing import Any

from ..core.executor import Branches, stops
from ..errors import is_out_of_memory
from ..frames import is_ours, library_of

MOST_CALLS = 1_000_000
"""Of any Python function. Tracing plain attention both ways makes some tens of thousands."""
_NOT_A_KERNEL = {*sys.stdlib_module_names, "numpy", "ml_dtypes", "opt_einsum", "_pytest", "pytest"}


class _TooLong(BaseException):
    """No `except Exception` of the function's may swallow it."""


class _Recorder:
    def __init__(self, is_plumbing: Callable[[str], bool]) -> None:
        self.steps: dict[CodeType, dict[int, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
        self._is_plumbing, self.calls = is_plumbing, 0
        self._watched: dict[str, bool] = {}
        self._previous: dict[int, tuple[dict[int, set[Hashable]], int | None]] = {}

    def enters(self, frame: FrameType) -> bool:
        """Whether the frame's instructions are wanted."""
        self.calls += 1
        file = frame.f_code.co_filename
        if file not in self._watched:
            ours = is_ours(file) or library_of(frame) in _NOT_A_KERNEL
            module = frame.f_globals.get("__name__") or ""
            self._watched[file] = not (ours or self._is_plumbing(module))
        if self._watched[file]:
            self._previous[id(frame)] = self.steps[frame.f_code], None
        return self._watched[file]

    def step(self, frame: FrameType, offset: int) -> None:
        if self.calls > MOST_CALLS:
            raise _TooLong
        # A generator may have started before the recording did.
        following, previous = self._previous.get(id(frame)) or (self.steps[frame.f_code], None)
        if previous is not None:
            following[previous].add(offset)
        self._previous[id(frame)] = following, offset


if sys.version_info >= (3, 12):

    @contextmanager
    def _listening(recorder: _Recorder) -> Iterator[None]:
        monitoring, events = sys.monitoring, sys.monitoring.events
        tool = next(tool for tool in range(5, -1, -1) if monitoring.get_tool(tool) is None)

        def on_start(code: CodeType, _: int) -> None:
            if recorder.enters(sys._getframe(1)):
                monitoring.set_local_events(tool, code, events.INSTRUCTION)

        def on_instruction(_: CodeType, offset: int) -> None:
            recorder.step(sys._getframe(1), offset)

        monitoring.use_tool_id(tool, "attn-conformance")
        monitoring.register_callback(tool, events.PY_START, on_start)
        monitoring.register_callback(tool, events.INSTRUCTION, on_instruction)
        monitoring.set_events(tool, events.PY_START)
        try:
            yield
        finally:
            monitoring.set_events(tool, 0)
            for code in list(recorder.steps):
                monitoring.set_local_events(tool, code, 0)
            monitoring.free_tool_id(tool)

else:

    @contextmanager
    def _listening(recorder: _Recorder) -> Iterator[None]:
        """Much slower. A coverage tool's or a debugger's own tracer is set aside meanwhile."""

        def on_call(frame: FrameType, *_: Any) -> Any:
            if not recorder.enters(frame):
                return None
            frame.f_trace_opcodes = True
            return on_step

        def on_step(frame: FrameType, event: str, _: Any) -> Any:
            if event == "opcode":
                recorder.step(frame, frame.f_lasti)
            return on_step

        theirs = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(theirs)


def record(work: Callable[[], object], is_plumbing: Callable[[str], bool]) -> Branches | None:
    """The path of `work()` through all modules but the framework's plumbing, ours and Python's."""
    recorder, ending = _Recorder(is_plumbing), ""
    with _listening(recorder):
        try:
            work()
        except _TooLong:
            return None
        except stops("skip", Exception, SystemExit) as error:
            if is_out_of_memory(error):
                return None
            ending = type(error).__name__
    found: dict[tuple[str, Hashable], frozenset[Hashable]] = {}
    for code, following in recorder.steps.items():
        places = _places(code)
        found |= {(places[at], (code, at)): frozenset(then) for at, then in following.items()}
    return Branches(found, ending, recorder.calls)


@lru_cache(maxsize=4096)
def _places(code: CodeType) -> dict[int, str]:
    return {
        offset: f"{basename(code.co_filename)}:{line or code.co_firstlineno}"
        for start, end, line in code.co_lines()
        for offset in range(start, end)
    }
