"""Traces each distinct program once, and compiles it in the background."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from ..backends.devices import sharding_devices
from ..backends.evidence import Evidence
from ..backends.program import Program, trace
from . import cache, transforms
from .problem import SHARDED_LETTERS, Problem
from .suite import Suite

KEPT = 64
"""Programs held in memory. Past this, a long plan's memory would grow with its length."""


class Programs:
    """Use it inside the evidence's `active()`."""

    def __init__(self, suite: Suite, evidence: Evidence, cache_folder: Path | None) -> None:
        self._suite = suite
        self._evidence = evidence
        self._folder = cache_folder
        self._traced: OrderedDict[tuple[str, bool], tuple[Program, Future[Any]]] = OrderedDict()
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
        return (
            transforms.place(problem.arrays, form, devices),
            transforms.place(problem.cotangents, form, devices),
        )

    def start(self, problem: Problem, check: bool) -> tuple[Program, Future[Any]]:
        """The traced program, and its executable to come."""
        key = (problem.signature, check)
        if key not in self._traced:
            program = trace(
                self.function(problem), self.arguments(problem), self._evidence, check=check
            )
            devices = self._devices(problem)
            text = program.lowered.as_text()
            entry = cache.entry(self._folder, text, problem.signature)
            job = (program.lowered, entry, devices or jax.local_devices()[:1])
            if "CustomSPMDPartitioning" in text:
                # Partitioning calls back into the simulation, which only this thread is inside.
                executable: Future[Any] = Future()
                executable.set_result(cache.compiled(*job))
            else:
                executable = self._pool.submit(cache.compiled, *job)
            self._traced[key] = program, executable
            if len(self._traced) > KEPT:
                self._traced.popitem(last=False)
        self._traced.move_to_end(key)
        return self._traced[key]

    def release(self) -> None:
        for _, executable in self._traced.values():
            executable.cancel()
        self._traced.clear()

    def _devices(self, problem: Problem) -> list[Any] | None:
        return sharding_devices(2) if problem.transform in SHARDED_LETTERS else None
