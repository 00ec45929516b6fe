"""The user's list of known failures: a TOML file that people and the update command both edit."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ...errors import SetupError, abridged, unknown
from ...files import read_text, write_atomically
from ...planning.ids import name_in
from ...planning.patterns import parse
from ...registry import DEFAULT_OPERATOR
from ..settings import Settings
from .entry import KnownFailure

VERSION = 2
"""Version 1 lacks the keys `arrays` and `message`, and is read as it stands."""
_HEADER = re.compile(r"\s*\[\[\s*[\"']?known[\"']?\s*\]\]", re.IGNORECASE)
_KEYS = ("suite", *(f.name for f in fields(KnownFailure)))
_NEW_FILE = f"""\
# Known failures of pytest-attn-conformance. They are strict: a listed case that passes fails.
version = {VERSION}
"""


@dataclass(frozen=True)
class Entry:
    suite: str
    known: KnownFailure
    path: Path
    line: int
    """Of its `[[known]]` header, from 1."""

    def is_for(self, label: str) -> bool:
        return self.suite.casefold() == label.casefold()


def of_run(settings: Settings) -> list[Entry]:
    path = settings.known_failures
    if path is None or (settings.known_failures_update and not path.exists()):
        return []
    if not path.exists():
        raise SetupError(f"there is no file {path}; --attn-known-failures-update writes it")
    return read(path)


def read(path: Path) -> list[Entry]:
    try:
        return _entries(read_text(path), path)
    except SetupError as error:
        raise SetupError(abridged(str(error))) from None
    except RecursionError:
        raise SetupError(f"{path}: a value in it is nested too deeply") from None
    except ValueError as error:  # Python converts no number of more than 4,300 digits.
        raise SetupError(f"{path}: {str(error).partition(';')[0]}") from None


def _entries(text: str, path: Path) -> list[Entry]:
    try:
        document = _lowered(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)", str(error))
        line = place[1] if place and place[1] else len(text.rstrip().split("\n"))
        cause = str(error).replace(place[0] if place else "", "")
        raise SetupError(f"{path}, line {line}: not valid TOML: {cause}") from None

    lines = text.split("\n")

    def fail(message: object, pattern: str) -> SetupError:
        found = (i for i, line in enumerate(lines, 1) if re.search(pattern, line, re.IGNORECASE))
        return SetupError(f"{path}, line {next(found, 1)}: {message}")

    version = document.get("version")
    if type(version) is not int or version < 1:
        raise fail(
            f"the file must begin with `version = {VERSION}`, a plain number", r"^\s*version\b"
        )
    if version > VERSION:
        newer = f"version {version} is from a newer release; this one reads up to {VERSION}"
        raise fail(newer, r"^\s*version\b")
    for key in document.keys() - {"version", "known"}:
        raise fail(unknown("key", key, ("version", "known")), rf"^\W*{re.escape(key)}\b")
    headers = [i for i, line in enumerate(lines, 1) if _HEADER.match(line)]
    tables = document.get("known", [])
    if not isinstance(tables, list) or len(tables) != len(headers):
        raise fail("begin each entry with its own line `[[known]]`, spelt alike", r"^\W*known\b")
    entries = []
    for line, table in zip(headers, tables, strict=True):
        try:
            entries.append(_entry(_lowered(table), path, line))
        except SetupError as error:
            raise SetupError(f"{path}, line {line}: {error}") from None
    return entries


def for_suite(entries: Sequence[Entry], label: str, words: Sequence[str]) -> list[KnownFailure]:
    """One suite's entries, their patterns checked against the values that it knows."""
    chosen = [entry for entry in entries if entry.is_for(label)]
    for entry in chosen:
        try:
            if entry.known.when:
                parse(entry.known.when).require_known(words)
        except SetupError as error:
            raise SetupError(abridged(f"{entry.path}, line {entry.line}: {error}")) from None
    return [entry.known for entry in chosen]


def update(path: Path, listed: Mapping[tuple[str, str], Sequence[KnownFailure]]) -> tuple[int, int]:
    """Give each (suite, test) these entries, in the place of its own.

    Everything else stays as its author wrote it: comments, patterns, and entries with limits,
    which may still hold elsewhere. Returns how many entries were added and dropped.
    """
    entries = read(path) if path.exists() else []
    tests = {(suite.casefold(), name_in(test)): (suite, test) for suite, test in listed}
    owners = [
        tests.get((e.suite.casefold(), name_in(e.known.case or ""))) if e.known.always else None
        for e in entries
    ]
    there = [(owner, entry.known) for owner, entry in zip(owners, entries, strict=True)]
    stale = [owner is not None and known not in listed[owner] for owner, known in there]
    new = {test: [k for k in known if (test, k) not in there] for test, known in listed.items()}
    added = sum(map(len, new.values()))
    if path.exists() and not added and not any(stale):
        return 0, 0
    import tomlkit  # Only here, so that a machine without it can still run the suites.

    document = tomlkit.parse(read_text(path).rstrip("\n") + "\n" if path.exists() else _NEW_FILE)
    keys = {key.lower(): key for key in document}
    key = keys.get("known", "known")
    tables = document.pop(key, [])
    if added:
        document[keys["version"]] = VERSION
    text = document.as_string()

    def written(table: Any) -> str:
        alone = tomlkit.aot()
        alone.append(table)
        return tomlkit.document().add(key, alone).as_string()

    def new_entries(test: Any) -> str:
        return "".join(written(_table(test[0], known)) + "\n" for known in new.pop(test, ()))

    for table, owner, dropped in zip(tables, owners, stale, strict=True):
        text += new_entries(owner) + _comments(table) if dropped else written(table)
    text = text.rstrip("\n") + "\n\n" + "".join(map(new_entries, list(new)))
    write_atomically(path, text.rstrip("\n") + "\n")
    return added, sum(stale)


def _table(suite: str, known: KnownFailure) -> dict[str, Any]:
    names = ("case", "inputs", "kinds", "arrays", "match", "message", "reason")
    return {"suite": suite} | {name: value for name in names if (value := getattr(known, name))}


def _comments(item: Any) -> str:
    """Each on a line of its own. TOML counts those above the next entry among a table's."""
    from tomlkit.items import Table, Whitespace

    own = "" if isinstance(item, Whitespace) else item.trivia.comment
    inner = [part for _, part in item.value.body] if isinstance(item, Table) else []
    return f"{own}\n" * bool(own) + "".join(map(_comments, inner))


def _entry(table: dict[str, Any], path: Path, line: int) -> Entry:
    for key in table:
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
    suite = table.pop("suite", None)
    if not isinstance(suite, str) or not re.fullmatch(r"[\w-]+\[.+\]", suite.strip()):
        example = f"{DEFAULT_OPERATOR}[kernels.py:fused]"
        raise SetupError(f'the entry needs a suite, such as suite = "{example}"')
    return Entry(suite.strip(), KnownFailure(**{"reason": "", **table}), path, line)


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise SetupError(f"a key stands twice, in different letter case: {', '.join(table)}")
    return lowered
