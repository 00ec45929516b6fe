"""Compares the collected counts with the baseline's."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SetupError
from ..report.audit_wording import CAP
from .baseline import Entry, total
from .scope import Scope

Entries = Mapping[str, Entry]

_MAX_NAMED = 5


@dataclass(frozen=True)
class Growth:
    cases: int
    percent: float

    def limit(self, old: int) -> int:
        return old + max(self.cases, int(old * self.percent / 100))


@dataclass(frozen=True)
class Budgets:
    function: Growth
    suite: Growth
    new_function: int
    cap: int | None = None


@dataclass(frozen=True)
class Comparison:
    """`entries` is the next baseline, of which `kept` are old ones that this run cannot judge."""

    entries: dict[str, Entry]
    renamed: dict[str, str]
    kept: int
    failures: list[dict[str, Any]]


def read_budgets(ini: Callable[[str], Any]) -> Budgets:
    function, suite = (_growth(f"attn_audit_{of}_growth", ini) for of in ("function", "suite"))
    cap = _whole(CAP, ini) if ini(CAP) else None
    return Budgets(function, suite, _whole("attn_audit_new_function", ini), cap)


def _whole(option: str, ini: Callable[[str], Any]) -> int:
    if not (text := str(ini(option)).strip()).isdecimal():
        raise SetupError(f"{option} must be a whole number, not {text!r}")
    return int(text)


def _growth(option: str, ini: Callable[[str], Any]) -> Growth:
    text = str(ini(option)).strip()
    parts = re.split(r"\s+or\s+", text)
    cases = [int(part) for part in parts if part.isdecimal()]
    percents = [float(part[:-1]) for part in parts if re.fullmatch(r"\d+(\.\d+)? ?%", part)]
    if len(cases) + len(percents) < len(parts):
        raise SetupError(f"{option} must look like '5', '25%' or '5 or 25%', not {text!r}")
    return Growth(max(cases, default=0), max(percents, default=0))


def compare(old: Entries, new: Entries, scope: Scope, budgets: Budgets) -> Comparison:
    gone = {key: entry for key, entry in old.items() if key not in new and scope.saw_all_of(key)}
    renamed = _renames(gone, {key: entry for key, entry in new.items() if key not in old}, budgets)
    moved = set(renamed.values())
    entries, kept, failures, gains = dict(new), 0, [], []
    for key, entry in old.items():
        # A suite of ours is seen whole or not at all.
        judged = not scope.partial and (scope.saw_all_of(key) or (key in new and "::" not in key))
        if not judged and key not in moved and (key not in new or new[key].count < entry.count):
            entries[key] = entry
            kept += 1
    for key, entry in new.items():
        before = old.get(renamed.get(key, key))
        count = before.count if before else 0
        limit = budgets.function.limit(count) if before else budgets.new_function
        if entry.count > count:
            gains.append((count - entry.count, key))
        if entry.count > limit:
            failures.append(_failure(key, count, entry.count, limit, _causes(before, entry)))
    failures.sort(key=lambda failure: (failure["old"] - failure["new"], failure["name"]))
    limit = budgets.suite.limit(total(old))
    if total(entries) > limit:
        causes = [f"+{-loss:,} in {key}" for loss, key in sorted(gains)[:_MAX_NAMED]]
        if len(gains) > _MAX_NAMED:
            causes.append(f"{len(gains) - _MAX_NAMED:,} more functions grew or are new")
        failures.append(_failure("the suite", total(old), total(entries), limit, causes))
    return Comparison(entries, renamed, kept, failures)


def over_the_cap(old: Entries, new: Entries, cap: int | None) -> list[dict[str, Any]]:
    """No baseline excuses these. A suite of this plugin's is not the repository's to shorten."""
    return [
        _failure(key, old.get(key, entry).count, entry.count, cap, [CAP])
        for key, entry in sorted(new.items(), key=lambda item: -item[1].count)
        if cap is not None and entry.count > cap and "::" in key
    ]


def changes(old: Entries, comparison: Comparison) -> list[dict[str, Any]]:
    """Each function whose count differs, the largest difference first."""
    new, moved = comparison.entries, {was: key for key, was in comparison.renamed.items()}
    before = {moved.get(key, key): entry for key, entry in old.items()}
    found = []
    for key in sorted(before.keys() | new.keys()):
        was, now = (entries[key].count if key in entries else 0 for entries in (before, new))
        causes = _causes(before.get(key), new[key]) if now > was else ["removed"] * (not now)
        found += [{"name": key, "old": was, "new": now, "causes": causes}] * (was != now)
    return sorted(found, key=lambda change: -abs(change["new"] - change["old"]))


def lowered(old: Entries, comparison: Comparison) -> dict[str, Entry]:
    """The baseline less what was removed. What was added stays out, and keeps using the budgets."""
    pairs = ((k, old.get(comparison.renamed.get(k, k)), e) for k, e in comparison.entries.items())
    return {key: new if new.count < was.count else was for key, was, new in pairs if was}


def folded(old: Entries, new: Entries, generated: Mapping[str, Sequence[str]]) -> dict[str, Entry]:
    """A baseline may list each case of a generated function as a function. This joins them.

    `generated` holds the endings of each such function's cases, by which a renamed one is known.
    """
    singles = [key for key in old if key not in new and old[key] == Entry(1, {})]
    splits = {key: [at.start() for at in re.finditer("_", key)][::-1] for key in singles}
    stems = {key[:at] for key in singles for at in splits[key]} & generated.keys()
    endings = {end for key in generated.keys() - stems - old.keys() for end in generated[key]}
    moved = Counter(key[:at] for key in singles for at in splits[key] if key[at:] in endings)
    stems |= {stem for stem, count in moved.items() if count > 1}
    entries = dict(old)
    for key in singles:
        if stem := next((key[:at] for at in splits[key] if key[:at] in stems), None):
            del entries[key]
            so_far = entries.get(stem, Entry(0, {}))
            entries[stem] = Entry(so_far.count + 1, so_far.parameters)
    return entries


def _failure(name: str, old: int, new: int, limit: int, causes: list[str]) -> dict[str, Any]:
    return {"name": name, "old": old, "new": new, "limit": limit, "causes": causes}


def _renames(gone: Entries, added: Entries, budgets: Budgets) -> dict[str, str]:
    """Pair each new function with a vanished one, on the strongest evidence first."""

    def content(key: str, entry: Entry) -> Hashable:
        return entry.count, frozenset(entry.parameters.items())

    def name(key: str, entry: Entry) -> Hashable:
        return key.rpartition("::")[2]

    def both(key: str, entry: Entry) -> Hashable:
        return name(key, entry), content(key, entry)

    # The last two are weak evidence, of no use to a function that would pass as a new one.
    def needs_a_past(key: str, entry: Entry) -> bool:
        return key in gone or entry.count > budgets.new_function

    def count(key: str, entry: Entry) -> Hashable:
        return entry.count if needs_a_past(key, entry) else None

    def parameters(key: str, entry: Entry) -> Hashable:
        return (frozenset(entry.parameters) or None) if needs_a_past(key, entry) else None

    renamed: dict[str, str] = {}
    for trait in (both, content, name, count, parameters):
        taken = set(renamed.values())
        waiting = defaultdict(list)
        for key in sorted(gone.keys() - taken, key=lambda key: (gone[key].count, key)):
            waiting[trait(key, gone[key])].append(key)
        waiting.pop(None, None)
        for key in sorted(added.keys() - renamed, key=lambda k: (added[k].count, k), reverse=True):
            if candidates := waiting.get(trait(key, added[key])):
                renamed[key] = candidates.pop()
    return renamed


def _causes(old: Entry | None, new: Entry) -> list[str]:
    def size(values: tuple[str, ...] | int) -> int:
        return values if isinstance(values, int) else len(values)

    if old is None:
        sizes = ", ".join(f"{name} ({size(values)})" for name, values in new.parameters.items())
        return [f"new function with {sizes}" if sizes else "new function"]
    if not new.parameters:
        return ["its axes cannot be read"]
    if not old.parameters and old.count > 1:
        return ["the baseline does not hold its axes"]
    causes = []
    for name, values in new.parameters.items():
        before = old.parameters.get(name)
        if before is None:
            listed = f"{values:,} values" if isinstance(values, int) else _some(list(values))
            causes.append(f"new axis {name}: {listed}")
        elif isinstance(values, int) or isinstance(before, int):
            if size(values) > size(before):
                causes.append(f"{name} went from {size(before):,} to {size(values):,} values")
        elif fresh := [value for value in values if value not in before]:
            causes.append(f"new value{'s' * (len(fresh) > 1)} of {name}: {_some(fresh)}")
    return causes or ["more combinations or repeats of the same values"]


def _some(values: list[str]) -> str:
    rest = len(values) - _MAX_NAMED
    return ", ".join(values[:_MAX_NAMED]) + (f" and {rest} more" if rest > 0 else "")
