"""The baseline file: JSON with one line for each function and each of its parameters."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SetupError, abridged

FORMAT = "attn-audit-baseline"
VERSION = 1
MAX_STORED_VALUES = 24


@dataclass(frozen=True)
class Entry:
    """A function's cases, and each parameter's labels, or their number if there are many."""

    count: int
    parameters: Mapping[str, tuple[str, ...] | int]


def total(entries: Mapping[str, Entry]) -> int:
    return sum(entry.count for entry in entries.values())


def dumps(entries: Mapping[str, Entry]) -> str:
    """No total and no date is stored: either would make every two branches conflict."""
    blocks = []
    for key, entry in sorted(entries.items()):
        text = f'    {json.dumps(key)}: {{"count": {entry.count}'
        if entry.parameters:
            lines = (
                f"      {json.dumps(name)}: {json.dumps(values)}"
                for name, values in sorted(entry.parameters.items())
            )
            text += ', "parameters": {\n' + ",\n".join(lines) + "\n    }"
        blocks.append(text + "}")
    head = f'{{\n  "format": "{FORMAT}",\n  "version": {VERSION},\n  "functions": {{\n'
    return head + ",\n".join(blocks) + "\n  }\n}\n"


def loads(text: str, name: str) -> dict[str, Entry]:
    def damaged(why: str) -> SetupError:
        return SetupError(
            f"the baseline {name} is damaged: {abridged(why)}. It was left untouched. Restore "
            "it from version control, or delete it and run with --attn-audit-update"
        )

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields:
                raise damaged(f"{key!r} appears twice")
            fields[key] = value
        return fields

    try:
        data = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        if not text.strip():
            raise damaged("it is empty") from None
        conflict = text[error.pos :].startswith("<<<<<<<")
        why = "an unresolved merge conflict" if conflict else error.msg
        raise damaged(f"line {error.lineno}: {why}") from None
    except RecursionError:
        raise damaged("it is nested too deeply") from None
    except SetupError:
        raise
    except ValueError as error:  # Python converts no number of more than 4,300 digits.
        raise damaged(str(error).partition(";")[0]) from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise SetupError(f'{name} is not a baseline: it lacks "format": "{FORMAT}"')
    version = data.get("version")
    if not _is_count(version):
        raise damaged(f"its version is {version!r}")
    if data["version"] > VERSION:
        raise SetupError(
            f"the baseline {name} has version {version}, and this release reads up to {VERSION}. "
            "It was left untouched. Upgrade pytest-attn-conformance"
        )
    if not isinstance(data.get("functions"), dict):
        raise damaged('it has no "functions"')
    entries = {}
    for key, fields in data["functions"].items():
        if not isinstance(fields, dict) or not _is_count(fields.get("count")):
            raise damaged(f'{key} needs a "count" that is a positive whole number')
        parameters = fields.get("parameters", {})
        if not isinstance(parameters, dict) or not all(map(_is_values, parameters.values())):
            raise damaged(f'each of the "parameters" of {key} must be a list of strings or a count')
        entries[key] = Entry(
            fields["count"],
            {n: tuple(sorted(v)) if isinstance(v, list) else v for n, v in parameters.items()},
        )
    return entries


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_values(value: object) -> bool:
    return _is_count(value) or (isinstance(value, list) and all(type(v) is str for v in value))
