"""The one rule for the exit status. docs/ci.md has it as a table.

A failure that is accounted for ends as an xfail in its own test. So pytest's status already holds
every other failure, the host's and its plugins' too, and is never lowered here.
"""

import pytest

from ..core.record import Run


def decide(pytest_status: int, run: Run, files_written: bool) -> int:
    if pytest_status != pytest.ExitCode.OK:
        return pytest_status
    gate = run.audit and run.audit["gate"]
    wrong = (
        any(suite.counts["failed"] or suite.checked_nothing for suite in run.suites)
        or (gate and gate["status"] == "failed")
        or not files_written
    )
    return pytest.ExitCode.TESTS_FAILED if wrong else pytest.ExitCode.OK
