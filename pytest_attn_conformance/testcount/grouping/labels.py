"""Short names for parameter values that are the same on every machine.

`repr` will not do: it holds memory addresses, set order and the place of the checkout.
"""

import enum
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

_MAX_LENGTH = 40
_MAX_ITEMS = 8
_MAX_DEPTH = 3
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_DIRECTORIES = re.compile(r"(?<![^\s=])(?:[A-Za-z]:)?[/\\](?:[^/\\]+[/\\])+(?=[^/\\])")


def label(value: object, depth: int = 0, torch: bool = False) -> str:
    """`torch` names its dtypes and devices. The ids of `grouped` are stored, and so never do."""
    text = _spell(value, depth, torch)
    return text if len(text) <= _MAX_LENGTH else text[: _MAX_LENGTH - 3] + "..."


def distinct(labels: Iterable[str], separator: str = "#") -> list[str]:
    """The labels, with a number on the second and later of each."""
    uses: Counter[str] = Counter()
    taken: dict[str, None] = {}
    for text in labels:
        candidate = text
        while candidate in taken:
            uses[text] += 1
            candidate = f"{text}{separator}{uses[text] + 1}"
        taken[candidate] = None
    return list(taken)


def _spell(value: object, depth: int, torch: bool = False) -> str:
    # Lazy proxies answer `isinstance` by loading what they stand for.
    kind = type(value)
    item: Any = value
    if torch and kind.__module__ == "torch" and kind.__name__ in ("dtype", "device", "layout"):
        return str(value).removeprefix("torch.")
    if issubclass(kind, enum.Enum):
        return str(item.name)
    if issubclass(kind, int) and item.bit_length() > 128:
        return f"int{item.bit_length()}"
    if value is None or kind in (bool, int, float, complex, bytes, range, slice):
        return _ADDRESS.sub("", repr(value))
    if issubclass(kind, str):
        text = _DIRECTORIES.sub("", _ADDRESS.sub("", item[:1000]))
        return text if text and text.isprintable() else repr(text)
    if issubclass(kind, PurePath):
        return item.name if item.is_absolute() else item.as_posix()
    if depth < _MAX_DEPTH:
        if issubclass(kind, (tuple, list)):
            inner = ",".join(label(part, depth + 1, torch) for part in item[:_MAX_ITEMS])
            return f"({inner})" if issubclass(kind, tuple) else f"[{inner}]"
        if issubclass(kind, (set, frozenset)):
            return "{" + ",".join(sorted(label(part, depth + 1, torch) for part in item)) + "}"
        if issubclass(kind, dict):
            pairs = (
                f"{label(k, depth + 1, torch)}:{label(v, depth + 1, torch)}"
                for k, v in item.items()
            )
            return "{" + ",".join(sorted(pairs)) + "}"
    if kind.__module__ == "numpy" and getattr(item, "shape", None) == () and hasattr(item, "item"):
        return str(item)
    for attribute in ("__name__", "name"):
        try:
            name = getattr(value, attribute, None)
        except Exception:  # A property of the user's object may raise anything.
            continue
        if type(name) is str and name:
            return _spell(name, depth)
    return kind.__name__
