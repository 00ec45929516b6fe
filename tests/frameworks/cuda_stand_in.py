"""The part of `torch.cuda` that the plugin uses, on the CPU. It follows torch 2.13's source."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pytest_attn_conformance.frameworks.torch import framework, machine
from pytest_attn_conformance.frameworks.torch.program import TorchProgram

ILLEGAL = "CUDA error: an illegal memory access was encountered"


@contextmanager
def allowing(operation, precision):
    before, operation.fp32_precision = operation.fp32_precision, precision
    try:
        yield
    finally:
        operation.fp32_precision = before


class Device(str):
    """PyTorch takes it for the CPU, and the plugin for a GPU."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other == "cuda"


class Watch(TorchDispatchMode):
    """It records each operation. A copy to the host is refused, as under a capture."""

    def __init__(self, operations):
        super().__init__()
        self.operations = operations

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket.__name__ in ("item", "_local_scalar_dense", "is_nonzero"):
            raise RuntimeError("called a synchronizing CUDA operation")
        results = op(*args, **(kwargs or {}))
        self.operations.append((op, args, kwargs or {}, results))
        return results


class Graph(list):
    def replay(self):
        """The same operations on the same memory, with none of the Python code between them."""
        for op, args, kwargs, results in self:
            again = op(*args, **kwargs)
            for old, new in zip(tree_leaves(results), tree_leaves(again), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class Cuda:
    def __init__(self, monkeypatch):
        self.lost, self.capturing, self.emptied, self._watch = False, False, 0, None
        stream = SimpleNamespace(wait_stream=lambda other: None)
        for name, value in {
            "get_device_name": lambda: "stand-in",
            "current_device": lambda: 0,
            "get_rng_state": lambda *device: torch.zeros(1),
            "set_rng_state": lambda *state: None,
            "manual_seed": lambda seed: None,
            "synchronize": self._synchronize,
            "empty_cache": lambda: setattr(self, "emptied", self.emptied + 1),
            "CUDAGraph": Graph,
            "Stream": lambda: stream,
            "current_stream": lambda: stream,
            "stream": nullcontext,
            "graph": self._graph,
            "is_current_stream_capturing": lambda: self.capturing,
            "get_sync_debug_mode": lambda: 0,
            "set_sync_debug_mode": self._set_sync_debug_mode,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)
        for module in (machine, framework):
            monkeypatch.setattr(module, "attached_platform", lambda: "gpu")
        monkeypatch.setattr(TorchProgram, "device", Device("cpu"))

    def access_illegally(self):
        """Such an error is sticky: every later call of the process gets it."""
        self.lost = True
        self._synchronize()

    def _synchronize(self):
        if self.lost:
            raise RuntimeError(ILLEGAL)

    def _set_sync_debug_mode(self, mode):
        if mode == "error":
            self._watch = Watch([]).__enter__()
        else:
            self._watch.__exit__(None, None, None)

    @contextmanager
    def _graph(self, graph):
        self.capturing = True
        with Watch(graph):
            yield
        self.capturing = False
