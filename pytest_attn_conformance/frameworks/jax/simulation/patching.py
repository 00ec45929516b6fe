"""Enter and leave the simulation of a chip."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax

from ....targets import Target
from . import disguise, dots, interpreters, rules
from .state import simulating

_lock = threading.Lock()
_users: list[Target] = []
_undo = ExitStack()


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
                _undo.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, replacement)
        _users.append(chip)
    try:
        yield
    finally:
        with _lock:
            _users.remove(chip)
            if not _users:
                _undo.close()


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
