"""The script that starts pytest on a revision's copy, and keeps it away from the work tree.

It imports nothing of ours, since the import path has to be set before anything else is loaded.
"""

import json
import os
import sys
import sysconfig
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES = ("mkdir", "remove", "rmdir", "truncate", "chmod", "chown", "utime")
_CHANGED_ARGUMENTS = {
    **{f"os.{name}": slice(1) for name in _CHANGES},
    **dict.fromkeys(("open", "shutil.rmtree"), slice(1)),
    **dict.fromkeys(("os.rename", "os.link"), slice(2)),
    "os.symlink": slice(1, 2),
}


class PathFirst:
    """Some editable installs answer before `sys.path` is searched, with the work tree's files."""

    def __init__(self, names: Collection[str]) -> None:
        self._tops = {name.partition(".")[0] for name in names}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.partition(".")[0] in self._tops else None


def guard(top: str, exempt: Collection[str], log: int) -> Callable[[str, tuple[Any, ...]], None]:
    """An audit hook that logs what is read in the work tree, and refuses to write there."""
    inside, outside = top + os.sep, tuple(folder + os.sep for folder in exempt)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGED_ARGUMENTS:
            return
        for given in arguments[_CHANGED_ARGUMENTS[event]]:
            path = "" if isinstance(given, int) else os.path.realpath(os.fsdecode(given))
            if not path.startswith(inside) or (path + os.sep).startswith(outside):
                continue
            if event == "os.mkdir" and os.path.exists(path):
                continue
            writes = event != "open" or bool(arguments[2] & _WRITING)
            os.write(log, json.dumps([writes, path]).encode() + b"\n")
            if writes:
                raise PermissionError(f"--attn-audit-since lets no old revision change {path}")

    return hook


def main() -> int:
    with open(sys.argv.pop(1)) as file:
        plan = json.load(file)
    # The copy's folders come before the installed packages, but must not hide the standard library.
    place = sys.path.index(sysconfig.get_path("stdlib")) + 2
    sys.path[place:place] = plan["roots"]
    sys.path.insert(0, plan["site"])
    sys.meta_path.insert(0, PathFirst(plan["names"]))
    sys.addaudithook(guard(plan["top"], plan["exempt"], os.open(plan["log"], os.O_WRONLY)))
    import pytest

    return pytest.main()


if __name__ == "__main__":
    sys.exit(main())
