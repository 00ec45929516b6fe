"""Traces each distinct program once, and compiles it in the background."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import pytest

from ..backends.devices import sharding_devices
from ..backends.evidence import Evidence
from ..backends.program import Program, trace
from . import cache, transforms
from .bundles import Bundle
from .isolation import restoring_config
from .problem import SHARDED_LETTERS, Problem
from .suite import Suite

# A program takes 100 to 200 times the size of its lowered text in memory.
KEPT = 3_000_000
"""The text of the programs held for later cases."""
CLEAR_AFTER = 1_500_000
"""JAX's own caches hold on to every program, so they are cleared after this much new text."""

# What an implementation may raise, short of Ctrl-C.
FAULTS = (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception)


class Started(NamedTuple):
    program: Program | None
    """None for a member of a bundle."""
    run: Callable[..., Any]
    """Waits for the executable, and calls it."""
    size: int = 0


class Programs:
    """Use it inside the evidence's `active()`."""

    def __init__(self, suite: Suite, evidence: Evidence, cache_folder: Path | None) -> None:
        self._suite = suite
        self._evidence = evidence
        self._folder = cache_folder
        self._traced: dict[tuple[str, bool], Started] = {}
        self._pending: set[Future[Any]] = set()
        self._uncleared = 0
        self._pool = ThreadPoolExecutor(2, thread_name_prefix="attn-compile")

    def function(self, problem: Problem) -> Callable[..., Any]:
        suite, options = self._suite, problem.calls[0].options
        convention = suite.operator.convention(suite.declaration)
        return transforms.program(
            lambda arrays: suite.operator.invoke(suite.function, arrays, options, convention),
            problem.form,
        )

    def arguments(self, problem: Problem) -> tuple[Any, Any]:
        form, devices = problem.form, self._devices(problem)
        with cache.for_eager_calls(self._folder):
            return (
                transforms.place(problem.arrays, form, devices),
                transforms.place(problem.cotangents, form, devices),
            )

    def eagerly(self, problem: Problem) -> Any:
        args = self.arguments(problem)
        with cache.for_eager_calls(self._folder):
            return self.function(problem)(*args)

    def start(self, problem: Problem, check: bool, keep: bool = True) -> Started:
        """`keep` says that another case may want the same program."""
        key = (problem.signature, check)
        started = self._traced.pop(key, None) or self._start_alone(problem, check)
        if keep:
            self._traced[key] = started
            while sum(kept.size for kept in self._traced.values()) > KEPT:
                del self._traced[next(iter(self._traced))]
        return started

    def start_together(self, problems: Iterable[Problem]) -> dict[str, Started]:
        """By signature. What fails here is left out, for its own case to meet again."""
        bundle, members = Bundle(), {}
        for signature, problem in {p.signature: p for p in problems}.items():
            with suppress(*FAULTS), restoring_config():
                index = bundle.add(self.function(problem), self.arguments(problem))
                members[signature] = problem, index

        alone: dict[int, Started] = {}

        def run(problem: Problem, index: int, *args: Any) -> Any:
            if executable.exception():
                if index not in alone:
                    alone[index] = self._start_alone(problem, False)
                return alone[index].run(*args)
            return bundle.call(executable.result(), index, *args)

        if len(members) > 1:
            with suppress(*FAULTS):
                executable, _ = self._compile(bundle.lower(), repr(list(members)), None)
                return {
                    signature: Started(None, partial(run, *member))
                    for signature, member in members.items()
                }
        return {}

    def release(self) -> None:
        for executable in list(self._pending):
            executable.cancel()
        self._traced.clear()

    def _start_alone(self, problem: Problem, check: bool) -> Started:
        args = self.arguments(problem)
        program = trace(self.function(problem), args, self._evidence, check=check)
        executable, size = self._compile(program.lowered, problem.signature, self._devices(problem))
        return Started(program, lambda *args: executable.result()(*args), size)

    def _compile(
        self, lowered: jax.stages.Lowered, signature: str, devices: list[Any] | None
    ) -> tuple[Future[Any], int]:
        text = lowered.as_text()
        self._uncleared += len(text)
        if self._uncleared > CLEAR_AFTER:
            jax.clear_caches()
            self._uncleared = 0
        entry = cache.entry(self._folder, lowered, text, signature)
        job = (lowered, entry, devices or jax.local_devices()[:1])
        if "CustomSPMDPartitioning" in text:
            # Partitioning calls back into the simulation, which only this thread is inside.
            executable: Future[Any] = Future()
            executable.set_result(cache.compiled(*job))
        else:
            executable = self._pool.submit(cache.compiled, *job)
            self._pending.add(executable)
            executable.add_done_callback(self._pending.discard)
        return executable, len(text)

    def _devices(self, problem: Problem) -> list[Any] | None:
        return sharding_devices(2) if problem.transform in SHARDED_LETTERS else None
