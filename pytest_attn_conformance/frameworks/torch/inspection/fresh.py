"""Run a copy of a job in a fresh process, where a forked one could not use PyTorch."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import torch

from ....errors import SetupError
from ...holdings import is_a, is_users, reachable
from .apart import reply

T = TypeVar("T")

_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
_SWITCHES = ("flash", "mem_efficient", "math", "cudnn")
_NOT_COPIED = (
    "on this machine the kernel check runs a copy of the step in a fresh process, and this step "
    "cannot be copied: {!r}. Leave out what cannot be pickled, such as an open file, a lock or an "
    "iterator, or pass a function that builds the model and runs it"
)


def run(job: Callable[[], T], step: Any) -> T:
    """`step` is the part of the job that is the user's."""
    __tracebackhide__ = True
    try:
        import cloudpickle
    except ImportError:
        raise SetupError("on this machine the kernel check needs cloudpickle: install it") from None
    with tempfile.TemporaryDirectory() as folder:
        try:
            with _by_value(cloudpickle, _homes(step)):
                # Unlike plain pickling, this keeps the memory that views share.
                torch.save((_settings(), job), Path(folder, "job"), pickle_module=cloudpickle)
        except Exception as error:
            raise SetupError(_NOT_COPIED.format(error)) from error
        command = [sys.executable, "-c", _MAIN, folder, *map(str, sys.path)]
        exit_code = subprocess.run(command, stdin=subprocess.DEVNULL).returncode
        answer = Path(folder, "reply")
        return reply.opened(answer.read_bytes() if answer.exists() else b"", exit_code)


def serve(folder: str) -> None:
    def copied() -> Any:
        try:
            settings, job = torch.load(Path(folder, "job"), weights_only=False)
        except Exception as error:
            raise SetupError(_NOT_COPIED.format(error)) from error
        with ExitStack() as stack:
            for setting in settings:
                if hasattr(scope := setting(), "__enter__"):
                    stack.enter_context(scope)
            return job()

    Path(folder, "reply").write_bytes(reply.of_call(copied))


def _settings() -> list[Callable[[], Any]]:
    """Calls that set up there what decides PyTorch's choice of a kernel here."""
    backends, cuda = torch.backends, torch.backends.cuda
    settings: list[Callable[[], Any]] = [
        partial(getattr(cuda, f"enable_{name}_sdp"), getattr(cuda, f"{name}_sdp_enabled")())
        for name in _SWITCHES
    ]
    settings += [
        partial(torch._C._set_sdp_priority_order, torch._C._get_sdp_priority_order()),
        partial(torch._C._set_cudnn_enabled, backends.cudnn.enabled),
        partial(torch._C._set_mkldnn_enabled, backends.mkldnn.enabled),
        partial(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled()),
        partial(torch.set_default_dtype, torch.get_default_dtype()),
        partial(torch.set_rng_state, torch.get_rng_state()),
        partial(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        partial(torch.inference_mode, torch.is_inference_mode_enabled()),
        partial(torch.set_grad_enabled, torch.is_grad_enabled()),
    ]
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        settings.append(partial(torch.autocast, device, torch.get_autocast_dtype(device)))
    if torch.cuda.is_initialized():
        settings.append(partial(torch.cuda.set_device, torch.cuda.current_device()))
    if (default := torch.get_default_device()).type != "cpu":
        settings.append(partial(torch.set_default_device, default))
    return settings


def _homes(step: Any) -> set[ModuleType]:
    """The user's own modules. Imported afresh, they would lack what has been put into their
    globals and classes since."""
    held = list(reachable(step, torch.Tensor))
    names = {x.__module__ for x in held if is_a(x, type | FunctionType)}
    names |= {x.__name__ for x in held if type(x) is ModuleType}
    return {sys.modules[name] for name in names if name in sys.modules and is_users(name)}


@contextmanager
def _by_value(cloudpickle: Any, modules: set[ModuleType]) -> Iterator[None]:
    with ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
