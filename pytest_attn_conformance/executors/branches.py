"""Records the way that Python goes through a function's code, instruction by instruction."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache
from os.path import basename
from types import CodeType, FrameType
from typing import Any

import pytest

from ..contract.executor import Branches
from ..frames import is_ours, library_of

MOST_CALLS = 1_000_000
"""Of any Python function. Tracing plain attention both ways makes some tens of thousands."""
_NOT_A_KERNEL = {*sys.stdlib_module_names, "numpy", "ml_dtypes", "opt_einsum", "_pytest", "pytest"}


class _TooLong(BaseException):
    """No `except Exception` of the function's may swallow it."""


def record(work: Callable[[], object], is_plumbing: Callable[[str], bool]) -> Branches | None:
    """The path of `work()` through all modules but the framework's plumbing, ours and Python's.

    A coverage tool's or a debugger's own tracer is set aside meanwhile, and then put back.
    """
    steps: dict[CodeType, dict[int, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
    watched: dict[str, bool] = {}
    calls = 0

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal calls
        calls += 1
        file = frame.f_code.co_filename
        if file not in watched:
            ours = is_ours(file) or library_of(frame) in _NOT_A_KERNEL
            watched[file] = not (ours or is_plumbing(frame.f_globals.get("__name__") or ""))
        if not watched[file]:
            return None
        following, previous = steps[frame.f_code], None

        def on_step(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal previous
            if event == "opcode":
                if calls > MOST_CALLS:
                    raise _TooLong
                if previous is not None:
                    following[previous].add(frame.f_lasti)
                previous = frame.f_lasti
            return on_step

        frame.f_trace = on_step  # Python 3.13 heeds the next line only after this one.
        frame.f_trace_opcodes = True
        return on_step

    ending, theirs = "", sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs one such frame beforehand.
    sys.settrace(on_call)
    try:
        work()
    except (_TooLong, MemoryError):
        return None
    except (Exception, SystemExit, pytest.skip.Exception) as error:
        ending = type(error).__name__
    finally:
        sys.settrace(theirs)
    found: dict[tuple[str, Hashable], frozenset[Hashable]] = {}
    for code, following in steps.items():
        places = _places(code)
        found |= {(places[at], (code, at)): frozenset(then) for at, then in following.items()}
    return Branches(found, ending)


@lru_cache(maxsize=4096)
def _places(code: CodeType) -> dict[int, str]:
    return {
        offset: f"{basename(code.co_filename)}:{line or code.co_firstlineno}"
        for start, end, line in code.co_lines()
        for offset in range(start, end)
    }
