"""Run a job in a forked child, which starts from exactly this process's state."""

import os
import random
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from threadpoolctl import ThreadpoolController

from .....errors import SetupError, own_work
from . import reply

T = TypeVar("T")

AVAILABLE = sys.platform == "linux"
PATIENCE = 30.0
"""For how many seconds a child may use no processor time."""
_STALLED = (
    "the step waits and does no work. The kernel check runs it in a forked process, which lacks "
    "this one's threads and connections, such as a loader's workers or a process group. Pass the "
    "batch itself, and the model without its distributed wrapper"
)
_OMP_PAUSE_SOFT = 1


def run(job: Callable[[], T]) -> T:
    __tracebackhide__ = True
    _flush()
    stuck = _end_openmp_threads()
    generator = random.getstate()
    reader, writer = Pipe(duplex=False)

    def detached() -> T:
        from .inherited import detach  # It imports what only Unix has.

        with own_work():
            os.setsid()
            detach(keep=writer.fileno())
            random.setstate(generator)  # Python seeds it afresh in every child.
            for library in stuck:
                library.set_num_threads(1)
        return job()

    with reader, writer:
        # jax and Python warn that a child may wait for a thread, which `_receive` notices.
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            _serve(detached, writer)
        try:
            writer.close()
            answer = _receive(reader, child)
        finally:
            for kill in (os.kill, os.killpg):  # It may have no group yet, or workers in it.
                with suppress(ProcessLookupError):
                    kill(child, signal.SIGKILL)
            _, status = os.waitpid(child, 0)
    return reply.opened(answer, os.waitstatus_to_exitcode(status))


def _serve(job: Callable[[], Any], writer: Connection) -> NoReturn:
    try:
        answer = reply.of_call(job)
        _flush()
        writer.send_bytes(answer)
    finally:
        os._exit(1)  # It must never return into the caller's code, or run its exit handlers.


def _receive(reader: Connection, child: int) -> bytes:
    before = None
    while not reader.poll(PATIENCE / 2):
        if before == (now := _processor_time(child)):
            raise SetupError(_STALLED)
        before = now
    try:
        return reader.recv_bytes()
    except (EOFError, OSError):
        return b""


def _processor_time(session: int) -> int:
    """Of the child and whatever it has started, such as a compiler."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_bytes().rpartition(b")")[2].split()
            ticks += sum(map(int, fields[11:15])) * (int(fields[3]) == session)
    return ticks


def _end_openmp_threads() -> list[Any]:
    """GNU OpenMP would wait in the child for the parent's threads. Now both start new ones.

    This gives the libraries that are too old for that.
    """
    libraries = ThreadpoolController().select(prefix="libgomp").lib_controllers
    pauses = ((x, getattr(x.dynlib, "omp_pause_resource_all", None)) for x in libraries)
    return [library for library, pause in pauses if not pause or pause(_OMP_PAUSE_SOFT)]


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
