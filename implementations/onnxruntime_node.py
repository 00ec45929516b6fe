"""Runs one ONNX operator in ONNX Runtime, on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

MICROSOFT = "com.microsoft"


def run(
    op: str, inputs: Sequence[np.ndarray | None], results: int, domain: str = "", **attributes: Any
) -> list[np.ndarray]:
    """An input or attribute that is None is left out. The results have the first input's dtype."""
    feed = {f"in{n}": np.array(x, order="C") for n, x in enumerate(inputs) if x is not None}
    names = [f"in{n}" if x is not None else "" for n, x in enumerate(inputs)]
    outputs = [f"out{n}" for n in range(results)]
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feed.items()}
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(name, types[name], x.shape) for name, x in feed.items()],
        [helper.make_tensor_value_info(name, types["in0"], None) for name in outputs],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A session lives for one call, and threads are slow to start.
    options.log_severity_level = 4  # It would print each exception too.
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers).run(
        None, feed
    )
