"""All that one test runs: each of its programs on its inputs, and then its varied calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..planning.axes import INPUT, Case
from ..planning.calls import Pace
from ..planning.ids import is_id
from . import paths
from .checker import Checker
from .verdict import Verdict

_SLOW = "each call takes seconds, so hard inputs run only at --attn-level=thorough"
_INTERPRETED = (
    "the interpreter is slow, so hard inputs run in only some cases, and no call is varied"
)
_COMPILES = "it compiles itself, so no call is varied"


@dataclass(frozen=True)
class Examination:
    runs: list[tuple[Case, Verdict]]
    thresholds: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unrun: list[str] = field(default_factory=list)
    """The inputs that apply, but were not reached."""

    def leaves_open(self, name: str) -> bool:
        """Whether that is an input which another machine, or another level, may judge."""
        if is_id(name) and not any(run.varied for run, _ in self.runs):
            return True
        declined = [run.input for run, verdict in self.runs if verdict.unsupported]
        return name.lower() in map(str.lower, (*self.unrun, *declined))


def examine(
    checker: Checker,
    case: Case,
    listed: bool = False,
    judged: Callable[[Case, Verdict], None] = lambda run, verdict: None,
) -> Examination:
    """No verdict is explained yet: that is for the one failure that the test reports.

    A case that a known failure has `listed` gets every input, or the entry could seem stale. So
    does every case in an update.
    """
    suite, only = checker.suite, checker.settings.input
    whole = only or listed or checker.settings.known_failures_update
    programs, found = [suite.space.on_each_input(case)], paths.Paths()
    if lost := checker.device.lost_before():
        return Examination([(case, lost)])
    if case.has("paths"):
        searched, stopped = checker.guarded(lambda: paths.search(checker, case))
        if searched is None:
            return Examination([(case, stopped)])
        found = searched
        # With no threshold the function has one path, and the case vouches for that one.
        values = {**case.values, INPUT: suite.space.defaults[INPUT]}
        usual = replace(case, name=suite.space.spell(values), values=values)
        programs = [suite.space.on_each_input(point) for point in found.programs] or [[usual]]

    runs: list[tuple[Case, Verdict]] = []
    left_out: list[Case] = []

    def check(run: Case) -> Verdict:
        runs.append((run, verdict := checker.verdict(run, explain=False)))
        judged(run, verdict)
        return verdict

    def over() -> bool:
        return checker.device.lost or bool(runs and runs[-1][1].ends_the_test)

    def on_its_inputs(inputs: Sequence[Case]) -> None:
        for run in (run for run in inputs if only in (None, run.input, run[INPUT])):
            if run.extra and not (whole or suite.takes(case, run[INPUT], checker.pace)):
                left_out.append(run)
                continue
            verdict = check(run)
            refused = verdict.unsupported and verdict.ratio is None and not run.extra
            if verdict.slow and not only and checker.settings.level != "thorough":
                found.notes += [_SLOW] * (len(inputs) > 1 and _SLOW not in found.notes)
                break
            if refused or verdict.ends_the_program or checker.device.lost:
                break

    for inputs in programs:
        if not checker.device.lost:
            on_its_inputs(inputs)
    varied = [] if only else suite.calls(suite.pace).varied.get(case.name, [])
    for run in varied:
        if checker.pace is Pace.EAGER and not over():
            check(run)

    found.notes += [_COMPILES] * bool(varied and checker.pace is Pace.COMPILED)
    found.notes += [_INTERPRETED] * bool((varied or left_out) and checker.pace is Pace.INTERPRETED)
    reached = {run.input for run, _ in runs}
    unrun = [run.input for each in (*programs, varied) for run in each if run.input not in reached]
    return Examination(runs, found.thresholds, found.notes, unrun)
