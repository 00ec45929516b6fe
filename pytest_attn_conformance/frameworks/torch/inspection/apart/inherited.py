"""Cut a forked child off from what it still shares with its parent: open files and memory."""

import ctypes
import fcntl
import mmap
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

_LARGEST_COPY = 2**26
_MAP_FIXED = 0x10


def detach(keep: int) -> None:
    """Only what it prints, and the descriptor `keep`, still lead out."""
    printed = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            printed.add(_identity(descriptor))
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            if descriptor != keep and _identity(descriptor) not in printed:
                _replace(descriptor)
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, access, offset, _, _, *name = line.split(maxsplit=5)
        if access == "rw-s":
            start, end = (int(address, 16) for address in span.split("-"))
            _make_private(start, end - start, "".join(name), int(offset, 16))


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def _replace(descriptor: int) -> None:
    """A file reads as before, from an offset of its own. Pipes and sockets lead nowhere."""
    status, path = os.fstat(descriptor), f"/proc/self/fd/{descriptor}"
    access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    is_file = stat.S_ISREG(status.st_mode)
    if is_file and access != os.O_WRONLY:
        if access == os.O_RDWR and status.st_size <= _LARGEST_COPY:
            with open(path, "rb") as source, tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(source, copy)
                own = os.dup(copy.fileno())
        else:
            own = os.open(path, os.O_RDONLY)
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    elif is_file or stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
        own = os.open(os.devnull, os.O_RDWR)
    else:
        return
    os.dup2(own, descriptor, os.get_inheritable(descriptor))
    os.close(own)


def _make_private(address: int, size: int, name: str, offset: int) -> None:
    """As after `share_memory()` or `np.memmap`. The address stays, so every view still holds."""
    if os.path.isfile(name):
        with open(name, "rb") as file:
            _map(address, size, 0, file.fileno(), offset)
    elif name.endswith(" (deleted)") or name.startswith("[anon_shmem"):
        contents = bytes((ctypes.c_char * size).from_address(address))
        _map(address, size, mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memmove(address, contents, size)


def _map(address: int, size: int, flags: int, descriptor: int, offset: int) -> None:
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.restype = ctypes.c_void_p
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, flags | mmap.MAP_PRIVATE | _MAP_FIXED
    if call(address, size, access, flags, descriptor, offset) != address:
        raise OSError(ctypes.get_errno(), "shared memory could not be made private")
