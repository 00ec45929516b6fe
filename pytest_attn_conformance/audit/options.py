"""The audit's options. This module is imported on every pytest start, so it imports nothing."""

import pytest


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("attn-audit", "test-count audit")
    group.addoption(
        "--attn-audit",
        action="store_true",
        help="Run nothing; report each test function's cases, axes and cost if grouped.",
    )
    group.addoption(
        "--attn-audit-baseline",
        metavar="PATH",
        help="Audit, and fail if the counts have grown past their budgets since this baseline.",
    )
    group.addoption(
        "--attn-audit-update", action="store_true", help="Audit, and write the baseline."
    )
    group.addoption(
        "--attn-audit-junit",
        metavar="PATH",
        help="Audit, with the times from this JUnit XML file of an earlier run.",
    )
    parser.addini(
        "attn_audit_baseline", "The baseline that an audit uses, from the root directory."
    )
    parser.addini(
        "attn_audit_function_growth",
        "Cases that one function may gain: a number, a percentage, or the larger of both.",
        default="3 or 25%",
    )
    parser.addini(
        "attn_audit_suite_growth",
        "Cases that the whole suite may gain, in the same form.",
        default="20 or 10%",
    )
    parser.addini("attn_audit_new_function", "Cases that a new function may have.", default="20")


def requested(config: pytest.Config) -> bool:
    """Only the command line asks for an audit: an ini option must not stop tests from running."""
    option = config.option
    paths = (option.attn_audit_baseline, option.attn_audit_junit)
    return option.attn_audit or option.attn_audit_update or any(p is not None for p in paths)
