"""This repository's own test set-up."""

import pytest

pytest_plugins = ["pytester"]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Here, asking for a suite with no path means that suite and not our own tests."""
    asked = config.getoption("attn_impl", None) or config.getoption("lstm_impl", None)
    if asked and config.args_source != pytest.Config.ArgsSource.ARGS:
        config.option.attn_only = True
