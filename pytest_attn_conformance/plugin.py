"""Options and hooks only. Without a flag it adds no test and imports neither jax nor numpy."""

import pytest

from .audit import options as audit_options


def pytest_addoption(parser: pytest.Parser) -> None:
    audit_options.add_options(parser)
    group = parser.getgroup("attn-audit", "test-count audit")
    group.addoption(
        "--attn-report",
        action="append",
        metavar="PATH",
        help="Write a .json, .md or .html report. Repeatable.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if audit_options.requested(config):
        from .audit.session import AuditSession

        config.pluginmanager.register(AuditSession(config), "attn-audit")
