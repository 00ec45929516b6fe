"""Audit and thinning options. This module loads on every pytest start, so it imports nothing."""

import pytest

KEEP = "attn_keep"
PAIRS = "attn_pairs"
"""The attribute of a test report on which a thinned or grouped case's values travel."""
ONLY_COUNT = "ATTN_AUDIT_ONLY_COUNT"
"""In the process that collects another revision, this variable names the file for its counts."""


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
        "--attn-audit-lower",
        action="store_true",
        help="Gate, and lower the baseline where tests were removed. Nothing in it rises.",
    )
    group.addoption(
        "--attn-audit-since",
        metavar="REF",
        help="Audit, and fail if the counts have grown past their budgets since this git revision.",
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
    parser.addini("attn_audit_function_cap", "Cases that no function may exceed.")

    group = parser.getgroup("attn-thin", "thinning of parametrized tests")
    group.addoption(
        "--attn-thin",
        action="store_true",
        help="Run only enough cases of each parametrized function to cover every pair of values.",
    )
    group.addoption("--attn-thin-strength", metavar="N", help="3 covers triples. Default: 2.")
    parser.addini("attn_thin_strength", "As --attn-thin-strength.")
    group.addoption(
        "--attn-thin-junit",
        metavar="PATH",
        help="Avoid the cases that skipped in this JUnit XML file of an earlier run.",
    )


def requested(config: pytest.Config) -> bool:
    """Only the command line asks for an audit: an ini option must not stop tests from running."""
    option = config.option
    paths = (option.attn_audit_baseline, option.attn_audit_junit, option.attn_audit_since)
    flags = (option.attn_audit, option.attn_audit_update, option.attn_audit_lower)
    return any(flags) or any(path is not None for path in paths)
