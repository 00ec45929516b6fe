"""Options and hooks only. Without a flag it adds no test and imports neither jax nor numpy."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("attn-audit", "test-count audit")
    group.addoption(
        "--attn-report",
        action="append",
        metavar="PATH",
        help="Write a .json, .md or .html report. Repeatable.",
    )
