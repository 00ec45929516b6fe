"""Any framework's array as NumPy's. It imports only the framework that the array is of."""

import sys
from typing import Any

import numpy as np


def to_numpy(array: Any) -> tuple[np.ndarray, str]:
    """With the platform that it lies on: "cpu", "gpu" or "tpu"."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(array, torch.Tensor):
        from .torch.tensors import to_array

        return to_array(array), "gpu" if array.is_cuda else "cpu"
    values = np.asarray(array)
    if jax and isinstance(array, jax.Array):
        return values, next(iter(array.devices())).platform
    return values, "cpu"
