"""What a framework supplies to the shared machinery."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .declaration import Declaration
from .operator import Operator
from .settings import Settings


@dataclass(frozen=True)
class Request:
    """What an executor is started for."""

    function: Callable[..., Any]
    operator: Operator
    backend: str | None
    target: str | None
    settings: Settings
    cache_folder: Path | None = None


@dataclass(frozen=True)
class Framework:
    """What bears on a plan. Beside its `FRAMEWORK`, a module has `start(request)`: an executor."""

    attached_platform: Callable[[], str] = lambda: "cpu"
    """It may start the framework, so it is asked only if the plan needs it."""
    simulates: bool = True
    """Whether a chip that is not attached can be the one that `on` speaks of."""
    adapt: Callable[[Operator, Declaration], Operator] = lambda operator, declaration: operator
    """The operator with this framework's transforms, and with the axes that only it has."""
    differentiates: bool = True
