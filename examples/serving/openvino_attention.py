"""OpenVINO's ScaledDotProductAttention on the CPU. It is a node, so a model is built around it."""

from functools import cache

import numpy as np
import openvino
from openvino import opset13

from pytest_attn_conformance import attention_impl


@cache
def compiled(types, is_causal):
    inputs = {name: opset13.parameter([-1] * rank, dtype) for name, rank, dtype in types}
    model = openvino.Model(
        opset13.scaled_dot_product_attention(**inputs, causal=is_causal), list(inputs.values())
    )
    # Else it may compute float32 inputs in bfloat16.
    return openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


@attention_impl(framework="numpy", dtypes=["float32", "float16"], unsupported=["bias-float32"])
def attention(query, key, value, attn_mask=None, is_causal=False, scale=None):
    arrays = {"query": query, "key": key, "value": value}
    if attn_mask is not None or scale is not None:  # A scale comes after a mask.
        arrays["attention_mask"] = np.zeros((), query.dtype) if attn_mask is None else attn_mask
    if scale is not None:
        arrays["scale"] = np.array(scale, query.dtype)
    types = tuple((name, x.ndim, x.dtype) for name, x in arrays.items())
    return compiled(types, is_causal)(list(arrays.values()))[0]
