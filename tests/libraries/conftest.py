"""These tests show each library's fault with direct calls, without the suite or the adapters."""

import os

import jax.numpy as jnp
import numpy as np
import pytest

os.environ.setdefault("KERAS_BACKEND", "jax")


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype="float32": jnp.asarray(rng.standard_normal(shape), dtype)
