"""Keep the suite's cases out of the caches of a user's Triton autotuners.

The interpreter's timings are made up. A GPU's are of tiny shapes, which may share a key with the
user's real ones.
"""

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

_caches: WeakKeyDictionary[Any, dict[bool, dict[Any, Any]]] = WeakKeyDictionary()


@contextmanager
def own_caches(timed: bool) -> Iterator[None]:
    """Unless they are `timed`, the autotuners take their first configuration."""

    def apart(run: Callable[..., Any]) -> Callable[..., Any]:
        def run_apart(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            cache = _caches.setdefault(tuner, {}).setdefault(timed, {})
            with patch.dict(vars(tuner), cache=cache, cache_results=False):
                result, chosen = run(tuner, *args, **kwargs), getattr(tuner, "best_config", None)
            tuner.best_config = chosen  # A caller may read it, to finish what the kernel began.
            return result

        return run_apart

    autotuner = importlib.import_module("triton.runtime.autotuner").Autotuner
    with ExitStack() as stack:
        if not timed:
            stack.enter_context(patch.object(autotuner, "_bench", lambda *a, **k: [0.0] * 3))
        for kind in _family(autotuner):
            if "run" in vars(kind):
                stack.enter_context(patch.object(kind, "run", apart(vars(kind)["run"])))
        yield


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, kind.__subclasses__()))
