"""Options and hooks only. Without a flag it adds no test and imports neither jax nor numpy.

PYTEST_DONT_REWRITE
"""

import os
import sys
from contextlib import suppress
from typing import Any

import pytest

from ..registry import ID_PREFIX, flags
from ..testcount import options as audit_options

MARKERS = {
    "attn_conformance": "every case of the conformance suites",
    "attn_core": "the default call, dtypes, shapes and plain options",
    "attn_masks": "each way of masking alone, and the ways combined",
    "attn_transforms": "head groups, batching, eager, vmap, remat and sharding",
    "attn_edges": "named hard inputs",
    "attn_pairs": "the cases that complete the coverage of every pair of values",
    audit_options.KEEP: "--attn-thin runs this case, or every case of this function",
}
_SUITE_FLAGS = "one of " + ", ".join(map(str, flags().values()))
_OPTIONS: set[str] = set()
"""Those that are both a flag and an ini option."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("attn-conformance", "conformance of attention and recurrent kernels")

    def add(name: str, metavar: str | None, text: str, repeatable: bool = False) -> None:
        """A flag, and the ini option of the same name."""
        flag = "--" + name.replace("_", "-")
        kind: Any = "bool" if metavar is None else "args" if repeatable else "string"
        if metavar is None:
            group.addoption(flag, action="store_true", help=text)
        elif repeatable:
            group.addoption(flag, action="append", metavar=metavar, help=f"{text} Repeatable.")
        else:
            group.addoption(flag, metavar=metavar, help=text)
        parser.addini(name, f"As {flag}.", type=kind)
        _OPTIONS.add(name)

    for operator, (option, built_ins, _) in flags().items():
        text = f"Add the {operator} suite for module:attr, file.py:attr or an entry point."
        text += f" Built in: {', '.join(built_ins)}." * bool(built_ins)
        add(option, "SPEC", text, repeatable=True)
    add("attn_only", None, "Leave out the repository's own tests, but for the paths that you name.")
    add("attn_folder", "DIR", "Use this folder's conftest files. Default: the first of testpaths.")
    add(
        "attn_group", "A,B", "Only these of core, masks, transforms, edges, pairs.", repeatable=True
    )
    add("attn_level", "LEVEL", "smoke (each option), standard (all pairs) or thorough (triples).")
    group.addoption(
        "--attn-input", metavar="INPUT", help="Only this input of each case, as a failure names it."
    )
    add(
        "attn_seed",
        "N",
        "Other input values, same cases; for --attn-thin, other cases. Default: 0.",
    )
    add("attn_framework", "NAME", "jax, torch or numpy, if the function does not show it.")
    add(
        "attn_convention",
        "NAME",
        "Such as sdpa, flash-attn or fla, if its parameters do not show it.",
    )
    add("attn_forward_only", None, "Check no gradient, as if gradients=False were declared.")
    add("attn_devices", "N", "Start JAX with N CPU devices, for a mesh that is built on import.")
    add(
        "attn_backend",
        "KERNEL",
        "The kernel to promise: fused, cudnn, splash, pallas, a custom call's name, or none. "
        "For PyTorch: fused, triton, flash, efficient, cudnn or onednn.",
    )
    add("attn_target", "CHIP", "h100, a100, tpu-v5e, tpu-v6e or cpu, where none is attached.")
    add(
        "attn_require", "EVIDENCE", "The least that counts: lowered, simulated, compiled or device."
    )
    add("attn_report", "PATH", "Write a .json, .md or .html report.", repeatable=True)
    add("attn_known_failures", "PATH", "A TOML file of cases that are known to fail.")
    group.addoption(
        "--attn-known-failures-update",
        action="store_true",
        help="Add this run's failures to that file, and drop the listed cases that pass.",
    )
    add("attn_repro", "DIR", "Write a standalone script for each cause of failure.")
    add("attn_no_diagnose", None, "Do not reduce failures or look for their cause.")
    add("attn_no_cache", None, "Do not keep compiled programs in pytest's cache folder.")
    add(
        "attn_timeout", "SECONDS", "Under -n, end a case that takes longer. Default: 600; 0: never."
    )
    add(
        "attn_memory_limit",
        "GB",
        "Check larger calls on sampled rows, and no larger threshold. Default: 4.",
    )
    audit_options.add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """pytest loads the conftest files of typed paths only, and later ones may not add plugins."""
    typed = early_config.known_args_namespace
    with suppress(TypeError, ValueError):  # It is reported once pytest is configured.
        # Before any conftest file, which may import the module that builds the mesh.
        if (devices := int(typed.attn_devices or early_config.getini("attn_devices") or 0)) > 0:
            os.environ["JAX_NUM_CPU_DEVICES"] = str(devices)
    if "PYTEST_XDIST_WORKER" in os.environ and _names_a_suite(early_config, typed):
        from .workers import share_gpus

        share_gpus()
    if typed.file_or_dir and _names_a_suite(early_config, typed):
        from ..errors import SetupError
        from . import folder

        with suppress(SetupError):  # It is reported once pytest is configured.
            if (home := folder.find(early_config, typed)) != early_config.rootpath:
                typed.file_or_dir = [*typed.file_or_dir, str(home)]


def _names_a_suite(config: pytest.Config, typed: Any) -> bool:
    named = any(getattr(typed, option) or config.getini(option) for option, *_ in flags().values())
    return named or any(arg.startswith(ID_PREFIX) for arg in typed.file_or_dir)


def pytest_configure(config: pytest.Config) -> None:
    for name, text in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {text}")
    if config.option.help:
        return
    for name in ("strength", "junit"):
        if config.getoption(f"attn_thin_{name}") is not None and not config.option.attn_thin:
            raise pytest.UsageError(f"--attn-thin-{name} needs --attn-thin")
    if config.option.attn_thin and not audit_options.requested(config):
        _thin(config)
    suites = _names_a_suite(config, config.option)
    if suites or audit_options.requested(config):
        _activate(config, suites)
        return
    # With no suite these would leave the run green without having done what they say.
    idle = ("only", "group", "input", "backend", "require", "report", "repro", "forward_only")
    for name in (*idle, "framework", "convention", "known_failures_update"):
        if config.getoption(f"attn_{name}"):
            raise pytest.UsageError(f"--attn-{name.replace('_', '-')} needs {_SUITE_FLAGS}")


def pytest_collection_finish(session: pytest.Session) -> None:
    if "pytest_attn_conformance.testcount.grouping.decorator" in sys.modules:
        from ..testcount.pairs import watch_grouped

        watch_grouped(session.config, session.items)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    _summarise_pairs(terminalreporter, config)
    _note_idle_options(terminalreporter, config)


def _summarise_pairs(terminalreporter: Any, config: pytest.Config) -> None:
    every = (report for reports in terminalreporter.stats.values() for report in reports)
    if reports := [report for report in every if hasattr(report, audit_options.PAIRS)]:
        from ..testcount.pairs import summary

        terminalreporter.section("values covered")
        for line in summary(reports, everything=config.getoption("verbose") > 0):
            terminalreporter.line(line)
    elif config.pluginmanager.has_plugin("attn-thin") and not config.option.collectonly:
        terminalreporter.line("attn-conformance: no function that ran could be thinned")


def _note_idle_options(terminalreporter: Any, config: pytest.Config) -> None:
    """An ini file serves every run, so an option in it that has no suite is no error."""
    if config.pluginmanager.has_plugin("attn-suites"):
        return
    used = {"attn_report"} if audit_options.requested(config) else set()
    used |= {"attn_seed"} if config.option.attn_thin else set()
    if idle := sorted(name for name in _OPTIONS - used if _is_set(config, name)):
        terminalreporter.line(
            f"attn-conformance: no implementation is named, so no case ran and "
            f"{', '.join(idle)} had no effect; add {_SUITE_FLAGS}",
            yellow=True,
        )


def _is_set(config: pytest.Config, name: str) -> bool:
    try:
        return bool(config.getoption(name) or config.getini(name))
    except (TypeError, ValueError):
        return True


def _thin(config: pytest.Config) -> None:
    from ..errors import SetupError
    from ..testcount.thinning import Thinner
    from .settings import read

    try:
        config.pluginmanager.register(Thinner(config, read(config).seed), "attn-thin")
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None


def _activate(config: pytest.Config, suites: bool) -> None:
    from ..errors import SetupError
    from ..testcount.auditor import Auditor
    from .recorder import Recorder
    from .settings import read
    from .suites import SuiteHooks

    register = config.pluginmanager.register
    try:
        settings = read(config)
        audit = Auditor(config) if audit_options.requested(config) else None
        if audit:
            register(audit, "attn-audit")
        if suites:
            register(SuiteHooks(config, settings), "attn-suites")
        if not hasattr(config, "workerinput"):
            register(Recorder(config, settings, audit), "attn-reports")
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None
