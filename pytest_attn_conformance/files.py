"""Reading the files that users write, and writing ours without ever leaving half of one."""

import codecs
import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from .errors import SetupError

_ACL = "system.posix_acl_access"


def read_text(path: Path) -> str:
    """The file's text with plain newlines, whichever byte-order mark and endings it has."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, so that a reader or a crash never meets a partial one."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    try:
        # Whoever opens a file keeps their access after a chmod, so it has to start out private.
        scratch.touch(0o600 if old else 0o666, exist_ok=False)
        scratch.write_bytes(data)
        if old:
            _give_same_access(scratch, path, old)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _give_same_access(scratch: Path, path: Path, old: os.stat_result) -> None:
    """A mode means the same only with the same owner, group and access control list."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(scratch, owner, group)
    if hasattr(os, "setxattr"):
        with suppress(OSError):  # It may have inherited one from its folder.
            os.removexattr(scratch, _ACL)
    mode = stat.S_IMODE(old.st_mode)
    if scratch.stat().st_gid != old.st_gid:
        # The new group gets no more than everyone had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    elif hasattr(os, "setxattr"):
        with suppress(OSError):
            os.setxattr(scratch, _ACL, os.getxattr(path, _ACL))
    with suppress(PermissionError):  # Some file systems have one fixed mode.
        scratch.chmod(mode)


def require_writable(path: Path) -> None:
    """Refuse now a path that `write_atomically` would fail on after the run."""
    if path.is_dir():
        raise SetupError(f"cannot write {path}: it is a directory")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
        scratch.touch()
        scratch.unlink()
    except OSError as error:
        cause = "a part of the path is a file" if isinstance(error, FileExistsError) else None
        raise SetupError(f"cannot write {path}: {cause or error.strerror}") from None
