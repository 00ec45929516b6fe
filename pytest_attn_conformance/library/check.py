"""`check`: a whole suite, run from plain Python."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.record import CaseResult, Run, SuiteResult
from ..core.settings import Settings
from ..planning.axes import Case
from . import early_exit
from .outputs import Outputs
from .result import Result
from .runner import Runner

_NOT_REPEATED = ("groups", "input", "known_failures_update", "report", "repro", "cache")


def check(
    function: str | Callable[..., Any],
    *,
    operator: str | None = None,
    cases: Sequence[str] = (),
    **settings: Any,
) -> Result:
    """Check a kernel's values and gradients against the oracle, in every case of its suite.

        result = check(attention, level="smoke")
        assert result.ok, result

    Args:
        function: The function, or the name of a built-in, `module:attr` or `file.py:attr`.
        operator: "attention", "paged", "linear", "lstm" or an installed one. By default, the one
            that the function's declaration or signature shows.
        cases: Only the cases of these ids, whether or not the plan holds them.
        **settings: The plugin's flags: `level`, `seed`, `groups`, `input`, `framework`,
            `convention`, `forward_only`, `backend`, `target`, `require`, `devices`, `memory_limit`,
            `report`, `repro`, `known_failures` and `known_failures_update`. Also `diagnose=False`,
            `ignore_known_failures=True`, and `cache`, a folder for compiled programs.

    Raises:
        ValueError: For a bad setting, declaration or file. A failing kernel raises nothing.
    """
    chosen = Settings.of(settings)
    outputs, runner = Outputs(chosen), Runner.of(function, operator, chosen)
    selected, info = runner.selected(cases), runner.info
    again = partial(_again, function, operator, chosen)
    results: list[CaseResult] = []
    complete = False
    outputs.begin()
    outputs.retire(info.label, runner.retired)
    try:
        for case in selected:
            started, found = time.monotonic(), list[CaseResult]()
            # A library's warning is no conformance failure, whatever the caller makes of its own.
            try:
                with early_exit.during(case.id), warnings.catch_warnings(action="ignore"):
                    finished = runner.run(case, again=partial(again, case), found=found.append)
            except KeyboardInterrupt as interrupt:
                so_far = Run(chosen.level, chosen.seed, False, [SuiteResult(info, results + found)])
                interrupt.add_note(str(Result(so_far, [], True)))
                results += found
                raise
            outputs.add(finished)
            results.append(replace(finished.result, seconds=round(time.monotonic() - started, 3)))
            complete = len(results) == len(selected)
            if runner.checker.device.lost:
                break
    finally:
        runner.checker.executor.release()
        run = Run(chosen.level, chosen.seed, complete, [SuiteResult(info, results)])
        outputs.finish(run)
    return Result(run, list(dict.fromkeys(outputs.notes)), outputs.written)


def _again(
    function: Any,
    operator: str | None,
    settings: Settings,
    case: Case,
    call: str | None,
    failing: str | None,
) -> str:
    name = (
        repr(function) if isinstance(function, str) else getattr(function, "__name__", "function")
    )
    keywords: dict[str, object] = {"operator": operator, "cases": [call or case.id]}
    keywords["input"] = failing or settings.input
    keywords |= {k: v for k, v in settings.changed().items() if k not in _NOT_REPEATED}
    spelt = (f"{key}={value!r}" for key, value in keywords.items() if value is not None)
    return f"check({', '.join([name, *spelt])})"
