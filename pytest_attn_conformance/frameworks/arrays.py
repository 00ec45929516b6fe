"""Any framework's array as NumPy's. It imports only the framework that the array is of."""

import sys
from typing import Any

import numpy as np


def to_numpy(array: Any, operator: str) -> tuple[np.ndarray, float]:
    """With what its framework is set to round a matmul's operands to, on the array's device."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(array, torch.Tensor):
        from .torch import matmuls, tensors

        return tensors.to_array(array), matmuls.roundoff(array.device.type, operator)
    values = np.asarray(array)
    if jax and isinstance(array, jax.Array):
        from .jax.matmuls import roundoff

        return values, roundoff(next(iter(array.devices())).platform)
    return values, 0.0
