"""The exceptions that cross the package's boundary, and the wording that they share."""

import difflib
from collections.abc import Iterable


class Unsupported(Exception):
    """Raise this from an implementation to skip the one case that it was called with."""


class SetupError(ValueError):
    """Bad input or a missing tool. The message is complete, so it is shown without a traceback."""


class PluginError(SetupError):
    """A fault of this package's. Met inside a user's function, it is still not that function's."""


def unknown(what: str, name: object, known: Iterable[str]) -> SetupError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 24 or not nearest else ""
    return SetupError(f"unknown {what} {name!r}.{hint}{choices}")
