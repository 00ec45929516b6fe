"""What comes back from the other process: a value, an exception, or nothing."""

import pickle
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .....errors import SetupError


def of_call(job: Callable[[], Any]) -> bytes:
    try:
        return pickle.dumps((job(), None))
    except SystemExit as error:  # Raised again, it would end the user's process, perhaps with 0.
        return pickle.dumps((None, SetupError(f"the step called exit({error.code!r})")))
    except BaseException as error:
        portable, text = _portable(error), "".join(traceback.format_exception(error))
        portable.add_note(f"In the process where the kernel check ran the step:\n{text.rstrip()}")
        return pickle.dumps((None, portable))


def _portable(error: BaseException) -> BaseException:
    with suppress(Exception):
        return pickle.loads(pickle.dumps(error))
    return RuntimeError(f"{type(error).__name__}: {error}")


def opened(reply: bytes, exit_code: int) -> Any:
    __tracebackhide__ = True
    if not reply:
        how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
        raise SetupError(f"the step ended the process where the kernel check ran it: {how}")
    value, error = pickle.loads(reply)
    if error is not None:
        raise error
    return value
