"""The exceptions that cross the package's boundary, and the wording that they share."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_NO_MEMORY = re.compile(
    r"(CUDA|HIP|CUDA error:|\[CUDA\]:) out of memory|CUDA_ERROR_OUT_OF_MEMORY"
    r"|CU(BLAS|DNN)_STATUS_\w*ALLOC(ATION)?_FAILED|DefaultCPUAllocator: (can't|not enough)"
    r"|RESOURCE_EXHAUSTED: (Out of memory|Failed to allocate|Error allocating device buffer)"
)


class Unsupported(Exception):
    """Raise this from an implementation to skip the one case that it was called with."""


class NotModelled(Unsupported):
    """The chip may take this call, or answer this question, but this machine cannot say how."""


class OutOfMemory(NotModelled):
    """It is this machine's limit, and says nothing about the function."""

    def __init__(self) -> None:
        super().__init__("this machine has too little free memory for it")


class CannotRun(Unsupported):
    """The program may be right for the target, but nothing on this machine can run it."""


class SetupError(ValueError):
    """Bad input or a missing tool. The message is complete, so it is shown without a traceback."""


class Unfit(SetupError):
    """The function's signature is not the contract's, though it may be a convention's."""


class PluginError(SetupError):
    """A fault of this package's. Met inside a user's function, it is still not that function's."""

    MARK = "inside pytest-attn-conformance"
    """From a compiled program an exception arrives only as text, and this tells ours."""


@contextmanager
def own_work(*refusals: type[Exception]) -> Iterator[None]:
    """For our code that runs amid the user's. Only its `refusals` are about their function."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (PluginError, *refusals)):
            raise
        raise PluginError(f"{error!r} {PluginError.MARK}") from error


def is_out_of_memory(error: BaseException) -> bool:
    """Of the device or the host. A kernel that outgrows its on-chip memory is at fault itself."""
    named = type(error).__name__ == "OutOfMemoryError"
    known = named or isinstance(error, MemoryError | OutOfMemory)
    return known or bool(_NO_MEMORY.search(str(error)))


def unknown(what: str, name: object, known: Iterable[str]) -> SetupError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    shown = names and (len(names) <= 24 or not nearest)
    choices = f" Choose from: {', '.join(names)}." if shown else ""
    return SetupError(f"unknown {what} {name!r}.{hint}{choices}")


def require_among(what: str, names: Iterable[object], known: Iterable[str]) -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            raise unknown(what, name, choices)


def abridged(message: str, most: int = 600) -> str:
    """A message that quotes a huge value, cut to its start and end."""
    return (
        message if len(message) <= most else f"{message[: most // 2]} ... {message[-most // 2 :]}"
    )
