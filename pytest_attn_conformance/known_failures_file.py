"""The user's list of known failures: a TOML file that people and the update command both edit."""

import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .errors import SetupError, unknown
from .files import read_text, write_atomically
from .known_failures import KINDS, KnownFailure
from .planning.patterns import parse
from .reporting.record import CaseResult

VERSION = 1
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


def read(path: Path) -> list[Entry]:
    text = read_text(path)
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
        newer = f"version {version} is from a newer release; this one reads version {VERSION}"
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
            raise SetupError(f"{entry.path}, line {entry.line}: {error}") from None
    return [entry.known for entry in chosen]


def update(path: Path, results: Sequence[CaseResult]) -> tuple[int, int]:
    """Add the new failures and drop the listed cases that passed; return how many of each.

    Everything else stays as its author wrote it: comments, patterns, and entries with limits,
    which may still hold elsewhere.
    """
    entries = read(path) if path.exists() else []
    lines = (read_text(path) if path.exists() else _NEW_FILE).rstrip("\n").split("\n")
    starts = [entry.line - 1 for entry in entries] + [len(lines)]
    stale = [
        range(start, end)
        for entry, start, end in zip(entries, starts, starts[1:], strict=False)
        if any(entry.is_for(r.suite) and entry.known.case in r.stale_entries for r in results)
        and entry.known.always
    ]
    kept = [
        line
        for i, line in enumerate(lines)
        if line.lstrip().startswith("#") or not any(i in block for block in stale)
    ]
    new = [r for r in results if r.outcome == "failed" and r.kinds and set(r.kinds) <= set(KINDS)]
    blocks = ["\n".join(kept).rstrip("\n"), *map(_block, sorted(new, key=lambda r: r.id))]
    if new or stale or not path.exists():
        write_atomically(path, "\n\n".join(blocks) + "\n")
    return len(new), len(stale)


def _entry(table: dict[str, Any], path: Path, line: int) -> Entry:
    for key in table:
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
    suite = table.pop("suite", None)
    if not isinstance(suite, str) or not re.fullmatch(r"\w+\[.+\]", suite.strip()):
        raise SetupError('the entry needs a suite, such as suite = "attention[kernels.py:fused]"')
    return Entry(suite.strip(), KnownFailure(**{"reason": "", **table}), path, line)


def _lowered(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise SetupError(f"a key stands twice, in different letter case: {', '.join(table)}")
    return lowered


def _block(result: CaseResult) -> str:
    values = {
        "suite": result.suite,
        "case": result.case,
        "kinds": result.kinds,
        "reason": result.cause,
    }
    # Else the entry would excuse any later exception too.
    if raised := re.match(r"raised \w+", result.message):
        values["match"] = raised[0]
    # JSON's strings and lists are TOML's too, once DEL is escaped.
    pairs = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
    return "\n".join(["[[known]]", *pairs]).replace("\x7f", "\\u007f")
