"""This repository's own test set-up."""

import os
import sys

import pytest

from pytest_attn_conformance.registry import ID_PREFIX, flags

pytest_plugins = ["pytester"]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Here, asking for a suite with no path means that suite and not our own tests."""
    asked = any(config.getoption(flag.option, None) for flag in flags().values())
    if asked and config.args_source != pytest.Config.ArgsSource.ARGS:
        config.option.attn_only = True
    if not (asked or any(arg.startswith(ID_PREFIX) for arg in config.args)):
        # Our tests expect the simulation, on a GPU host too. .ci/device is for the hardware.
        os.environ["JAX_PLATFORMS"] = "cpu"
        if jax := sys.modules.get("jax"):
            jax.config.update("jax_platforms", "cpu")
