"""What a framework states. It needs only a way to start its executor."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..planning.axes import Case, Space
from .call import Call
from .declaration import Declaration
from .executor import Executor
from .operator import Operator
from .settings import Settings
from .workload import Workload

Function = Callable[..., Any]
Wrapping = Callable[[Callable[[Function], Function]], Function]


@dataclass(frozen=True)
class Request:
    """What an executor is started for."""

    function: Callable[..., Any]
    operator: Operator
    backend: str | None
    target: str | None
    settings: Settings
    wrapping: Wrapping | None = None
    """Gives the function with a wrapper around the user's own, inside any convention's adapter."""


@dataclass(frozen=True)
class Framework:
    arrays: str
    """What messages call the arrays that it passes."""
    start: Callable[[Request], Executor]
    attached_platform: Callable[[], str] = lambda: "cpu"
    """It may start the framework, so it is asked only if the plan needs it."""
    simulates: bool = False
    """Whether a chip that is not attached can be the one that `on` speaks of."""
    differentiates: bool = True
    eager: bool = False
    """Whether a call with other sizes or options needs no new program."""
    interprets: Callable[[Callable[..., Any], str | None, Callable[[], Workload]], bool] = (
        lambda function, backend, workload: False
    )
    """Whether an interpreter would run the function's kernel here. It may try a workload."""
    interpreter_lacks: str | None = None
    """The dtype that this interpreter cannot compute in."""
    seeds_itself: bool = False
    """Whether a global generator is seeded, in place of passing a random key."""
    extend: Callable[[Space], Space] = lambda space: space
    """An operator's space with this framework's transforms, and the axes that only it has."""
    left_out: Callable[[Operator, Declaration], Iterable[str]] = lambda operator, declared: ()
    """The patterns of that space which do not apply to a function so declared."""
    alter: Callable[[Case, Call], Call] = lambda case, call: call
    """The call, changed where a value of its own axes needs other arrays."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """For a regular expression in what the function raised, what the user can declare or pass."""
    no_backward_pass: tuple[str, ...] = ()
    """Regular expressions for its ways to say that a function cannot be differentiated."""
