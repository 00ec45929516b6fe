"""Whose code a stack frame runs. All code that walks a stack asks here, so it is free to move."""

import os
import traceback
from types import FrameType, TracebackType

PACKAGE = os.path.dirname(__file__) + os.sep
MESSAGE_LINES = 24
_PLUMBING = {"jax", "jaxlib", "torch", "triton", "importlib", "concurrent", "contextlib"}


def is_ours(filename: str) -> bool:
    """The built-in implementations are not: they stand for a user's code."""
    return filename.startswith(PACKAGE) and not filename.startswith(PACKAGE + "implementations")


def library_of(frame: FrameType) -> str:
    """The top-level package of the frame's module, whatever its folders are called."""
    return (frame.f_globals.get("__name__") or "").partition(".")[0]


def own_frames(error: BaseException) -> list[TracebackType]:
    """The entries of its traceback that are the implementation's: not ours, nor a framework's."""
    entries, entry = [], error.__traceback__
    while entry:
        frame = entry.tb_frame
        if not is_ours(frame.f_code.co_filename) and library_of(frame) not in _PLUMBING:
            entries.append(entry)
        entry = entry.tb_next
    return entries


def describe(error: BaseException) -> str:
    """The exception, with the implementation's last frames."""
    frames = traceback.StackSummary.extract((e.tb_frame, e.tb_lineno) for e in own_frames(error))
    # XLA wraps an error from a callback in two stack traces, neither of which says anything.
    text = str(error).partition("Suspected Python Code Location")[0]
    lines = f"{type(error).__name__}: {text}".strip().splitlines()
    if "Traceback (most recent call last)" in lines[0]:
        lines = [f"{type(error).__name__}: {lines[-1]}"]
    if len(lines) > MESSAGE_LINES:
        lines[MESSAGE_LINES - 4 : -3] = ["..."]
    lines += [f"  at {os.path.basename(f.filename)}:{f.lineno}: {f.line}" for f in frames[-3:]]
    return "\n".join(lines)
