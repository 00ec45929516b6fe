"""Reads an option that is both a flag and an ini option."""

from pathlib import Path
from typing import Any

import pytest

from ..errors import SetupError


def option(config: pytest.Config, name: str, flags: Any = None) -> Any:
    """The flag `--attn-NAME` if it is given, else the ini option `attn_NAME`.

    `flags` stands in for `config.option` before pytest has filled that.
    """
    try:
        return getattr(flags or config.option, f"attn_{name}") or config.getini(f"attn_{name}")
    except (TypeError, ValueError) as error:
        quote = "; put it in quotes" if "expects a string" in str(error) else ""
        raise SetupError(f"the ini option attn_{name}: {error}{quote}") from None


def paths(config: pytest.Config, name: str, flags: Any = None) -> list[Path]:
    """A flag's path starts from the working directory, an ini option's from the ini file."""
    given = option(config, name, flags)
    base = config.invocation_params.dir
    if not getattr(flags or config.option, f"attn_{name}"):
        base = config.inipath.parent if config.inipath else config.rootpath
    texts = given if isinstance(given, list) else [given]
    return [base / Path(text).expanduser() for text in texts if text]
