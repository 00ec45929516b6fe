"""The entries that an update writes for one test: what fails now, and no more."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from .examination import Examination
from .excuses import Excuses
from .known.entry import KnownFailure


def entries(excuses: Excuses, examined: Examination, reason: str) -> list[KnownFailure]:
    """They replace the test's own. A failure that was listed keeps its reason."""
    old = [entry for entry in excuses.known if entry.belongs_to(excuses.test)]
    kept = list(_unjudged(excuses, old, examined))
    others = excuses.with_own(kept)

    inputs: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for run, verdict in examined.runs:
        listed = [entry for entry in old if entry.covers(excuses.case, excuses.test, run)]
        for finding in others.unexcused(run, verdict).findings:
            why = next((entry.reason for entry in listed if entry.excuses(finding)), reason)
            # These are the program's, and are looked for on one input only.
            of_the_program = finding.kind == "fell-back" or verdict.ends_the_program
            is_its = not (run.at or run.varied)
            inputs[why, *finding.way] += [] if of_the_program and is_its else [run.input]

    # An entry excuses each of its kinds in each of its arrays. Results and gradients can share
    # one, since no array is both.
    alike: dict[tuple[str, str, str, tuple[str, ...]], list[tuple[str, str]]] = defaultdict(list)
    for (why, kind, array, message), names in inputs.items():
        family = "values" if kind == "gradient" else kind
        alike[why, family, message, tuple(dict.fromkeys(names))].append((kind, array))
    return kept + [
        KnownFailure(
            case=excuses.test,
            inputs=names,
            kinds=list(dict.fromkeys(kind for kind, _ in ways)),
            arrays=[array for _, array in ways if array],
            message=message,
            reason=why,
        )
        for (why, _, message, names), ways in alike.items()
    ]


def _unjudged(
    excuses: Excuses, old: list[KnownFailure], examined: Examination
) -> Iterator[KnownFailure]:
    """An entry stays if this run did not check all that it is about, as another machine may."""
    answered = [run for run, verdict in examined.runs if verdict.unsupported is None]
    stale = excuses.stale(examined, passes=False)
    for entry in old:
        left = list(filter(examined.leaves_open, entry.inputs))
        judged = any(entry.inputs or not run.varied for run in answered)
        if left and entry in stale:
            yield replace(entry, inputs=left)
        elif left or not (judged and excuses.can_judge(entry)):
            yield entry
