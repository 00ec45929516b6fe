"""The faults of tokamax 0.0.12, and their absence from 0.0.18."""

from importlib import metadata

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl import flags
from packaging.version import Version

tokamax = pytest.importorskip("tokamax")

OLD = Version(metadata.version("tokamax")) < Version("0.0.18")


@pytest.fixture
def qkv(normal):
    flags.FLAGS.mark_as_parsed()
    return normal(1, 3, 1, 4), normal(1, 5, 1, 4), normal(1, 5, 1, 4)


def test_a_window_with_unequal_lengths(qkv):
    if OLD:
        with pytest.raises(ValueError, match="Incompatible shapes"):
            tokamax.dot_product_attention(*qkv, local_window_size=1)
    else:
        got = tokamax.dot_product_attention(*qkv, local_window_size=1)
        want = jax.nn.dot_product_attention(*qkv, local_window_size=1)
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_row_past_the_query_length(qkv):
    got = tokamax.dot_product_attention(*qkv, query_seq_lengths=jnp.array([2]))
    np.testing.assert_allclose(got[:, 2], qkv[2].mean(1) if OLD else 0, atol=1e-5)
