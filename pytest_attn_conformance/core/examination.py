"""All that one test runs: each of its programs, on every input that applies."""

from dataclasses import dataclass, field, replace

from ..planning.axes import INPUT, Case
from . import paths
from .checker import Checker
from .verdict import Verdict

_SLOW = "the chip's own interpreter is slow, so hard inputs run only at --attn-level=thorough"


@dataclass(frozen=True)
class Examination:
    runs: list[tuple[Case, Verdict]]
    thresholds: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unrun: list[str] = field(default_factory=list)
    """The inputs that apply, but were not reached."""

    @property
    def unjudged(self) -> set[str]:
        """In lower case, the inputs that another machine, or another level, may judge."""
        declined = [run.input for run, verdict in self.runs if verdict.unsupported]
        return {name.lower() for name in (*self.unrun, *declined)}


def examine(checker: Checker, case: Case) -> Examination:
    """No verdict is explained yet: that is for the one failure that the test reports."""
    space, only = checker.suite.space, checker.settings.input
    programs, found = [space.on_each_input(case)], paths.Paths()
    if case.has("paths"):
        searched, stopped = checker.guarded(lambda: paths.search(checker, case))
        if searched is None:
            return Examination([(case, stopped)])
        found = searched
        # With no threshold the function has one path, and the case vouches for that one.
        values = {**case.values, INPUT: space.defaults[INPUT]}
        usual = replace(case, name=space.spell(values), values=values)
        programs = [space.on_each_input(point) for point in found.programs] or [[usual]]

    runs = []
    for inputs in programs:
        for run in (run for run in inputs if only in (None, run.input, run[INPUT])):
            verdict = checker.verdict(run, explain=False)
            runs.append((run, verdict))
            refused = verdict.unsupported and verdict.ratio is None and not run.extra
            if verdict.slow and not only and checker.settings.level != "thorough":
                found.notes += [_SLOW] * (len(inputs) > 1 and _SLOW not in found.notes)
                break
            if refused or verdict.ends_the_program or checker.device_lost:
                break
        if checker.device_lost:
            break
    reached = {run.input for run, _ in runs}
    unrun = [run.input for inputs in programs for run in inputs if run.input not in reached]
    return Examination(runs, found.thresholds, found.notes, unrun)
