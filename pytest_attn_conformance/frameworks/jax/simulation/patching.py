"""Enter and leave the simulation of a chip."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

from ....targets import Target
from . import disguise, dots, interpreters, rules
from .state import simulating

_ABSENT = object()
_lock = threading.Lock()
_users: list[Target] = []
_originals: list[tuple[Any, str, Any]] = []


@functools.cache
def _once_and_for_good() -> None:
    """A compilation can outlive the block that traced it, so the rules stay. So do the first
    queries that a cuDNN call makes, to explain one that comes after the block."""
    patches = [disguise.cudnn_version(), *rules.lstm_patches()]
    rules.register()
    interpreters.register()
    dots.register()
    for owner, name, replacement in patches:
        setattr(owner, name, replacement)


@contextmanager
def _patched(chip: Target) -> Iterator[None]:
    """Keep JAX patched for as long as any thread simulates."""
    with _lock:
        if not _users:
            _once_and_for_good()
            patches = [*disguise.patches(), rules.callback_patch(), interpreters.retrying_patch()]
            for owner, name, replacement in patches:
                _originals.append((owner, name, vars(owner).get(name, _ABSENT)))
                setattr(owner, name, replacement)
        _users.append(chip)
    try:
        yield
    finally:
        with _lock:
            _users.remove(chip)
            while _originals and not _users:
                owner, name, original = _originals.pop()
                if original is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)


@contextmanager
def simulate(chip: Target | None) -> Iterator[None]:
    """Simulate `chip` on the CPU. None suspends an enclosing simulation."""
    with ExitStack() as stack:
        if chip is not None:
            stack.enter_context(_patched(chip))
        stack.enter_context(simulating(chip))
        if chip is not None and jax.default_backend() != "cpu":
            stack.enter_context(jax.default_device(jax.devices("cpu")[0]))
        yield
