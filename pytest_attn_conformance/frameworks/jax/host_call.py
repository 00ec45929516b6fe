"""Run NumPy code from a compiled CPU program, through one handler of XLA's C interface (the FFI).

Unlike `jax.pure_callback`, such a call holds no pointer into this process, only a name and JSON.
So its text is deterministic, its executable can be cached on disk, and it works inside
`custom_partitioning`. The structures below follow jaxlib's `xla/ffi/api/c_api.h`.
"""

import ctypes
import functools
import json
import math
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir

from .private import moved

TARGET = "attn_conformance_host_call"

Shapes = Sequence[tuple[int, ...]]
# (description, operands, shapes of the results) -> results. Surplus results are filled with zeros.
Routine = Callable[[dict[str, Any], list[np.ndarray], Shapes], Sequence[np.ndarray]]
ROUTINES: dict[str, Routine] = {}

_DTYPES: dict[int, Any] = {
    1: np.bool_,
    4: np.int32,
    6: np.uint8,
    10: np.float16,
    11: np.float32,
    12: np.float64,
    16: jax.dtypes.bfloat16,
}
_METADATA_QUERY, _INVALID_ARGUMENT = 1, 3


def _struct(*, header: bool = True, **fields: Any) -> Any:
    start = [("struct_size", c_size_t), ("extension", c_void_p)] if header else []
    return type("Struct", (ctypes.Structure,), {"_fields_": [*start, *fields.items()]})


_Version = _struct(major=c_int, minor=c_int)
_Error = _struct(message=c_char_p, code=c_int)
_Api = _struct(
    version=_Version, internal=c_void_p, create_error=ctypes.CFUNCTYPE(c_void_p, POINTER(_Error))
)
_Metadata = _struct(header=False, size=c_size_t, version=_Version, traits=c_uint32)
_Extension = _struct(
    header=False, size=c_size_t, kind=c_int, next=c_void_p, metadata=POINTER(_Metadata)
)
_Buffer = _struct(dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
_Buffers = _struct(size=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_Text = _struct(header=False, data=c_void_p, size=c_size_t)
_Attributes = _struct(size=c_int64, kinds=c_void_p, names=c_void_p, items=POINTER(POINTER(_Text)))
_Frame = _struct(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)


def can_pass(dtype: Any) -> bool:
    return any(dtype == known for known in _DTYPES.values())


def _views(buffers: Any) -> list[np.ndarray]:
    views = []
    for index in range(buffers.size):
        buffer = buffers.items[index].contents
        shape, dtype = tuple(buffer.dims[: buffer.rank]), np.dtype(_DTYPES[buffer.dtype])
        size = math.prod(shape) * dtype.itemsize
        memory: Any = (ctypes.c_char * size).from_address(buffer.data) if size else bytearray()
        views.append(np.frombuffer(memory, dtype).reshape(shape))
    return views


def _execute(frame: Any) -> None:
    text = frame.attributes.items[0].contents
    description = json.loads(ctypes.string_at(text.data, text.size))
    routine, results = ROUTINES[description["routine"]], _views(frame.results)
    with np.errstate(all="ignore"):
        values = routine(description, _views(frame.operands), [view.shape for view in results])
        for index, view in enumerate(results):
            view[...] = values[index] if index < len(values) else 0


@ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))
def _handler(pointer: Any) -> int | None:
    frame = pointer.contents
    if frame.extension:
        extension = _Extension.from_address(frame.extension)
        if extension.kind == _METADATA_QUERY:
            metadata = extension.metadata.contents
            minor = frame.api.contents.version.minor if frame.api else 1
            metadata.version = _Version(ctypes.sizeof(_Version), None, 0, minor)
            metadata.traits = 0
            return None
    try:
        _execute(frame)
    except BaseException as error:  # Nothing may unwind into XLA; it raises the message for us.
        message = f"{type(error).__name__}: {error}".encode(errors="backslashreplace")
        details = _Error(ctypes.sizeof(_Error), None, message, _INVALID_ARGUMENT)
        return frame.api.contents.create_error(details)
    return None


@functools.cache
def register() -> None:
    """Make the handler known to XLA. An executable that is loaded from disk needs that too."""
    try:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), platform="cpu")
    except RuntimeError as error:
        raise moved("XLA_FFI_Api") from error


def _encode(routine: str, description: dict[str, Any]) -> str:
    return json.dumps({"routine": routine, **description}, sort_keys=True)


def call(routine: str, description: dict[str, Any], like: Sequence[Any], *operands: Any) -> Any:
    """Call `routine` from traced code. The results have the shapes and dtypes of `like`."""
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like]
    return jax.ffi.ffi_call(TARGET, results)(*operands, description=_encode(routine, description))


def _row_major(values: Any) -> ir.ArrayAttr:
    orders = [np.arange(value.type.rank, dtype=np.int64)[::-1].copy() for value in values]
    index = ir.IndexType.get()
    return ir.ArrayAttr.get([ir.DenseIntElementsAttr.get(order, type=index) for order in orders])


def redirect(operation: Any, routine: str, description: dict[str, Any]) -> None:
    """Point an emitted custom call at `routine`, keeping its operands and result types."""
    text = _encode(routine, description)
    attributes = operation.attributes
    if "mhlo.backend_config" in attributes:
        del attributes["mhlo.backend_config"]
    attributes["call_target_name"] = ir.StringAttr.get(TARGET)
    attributes["api_version"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4)
    attributes["backend_config"] = ir.DictAttr.get({"description": ir.StringAttr.get(text)})
    attributes["operand_layouts"] = _row_major(operation.operands)
    attributes["result_layouts"] = _row_major(operation.results)
